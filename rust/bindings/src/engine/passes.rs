//! What runs on a shard. Sums are added to `out`.

use fdvf_core::features::Column;
use fdvf_core::influence::{gains, pooled, powers, steps};
use fdvf_core::moments::importance::{self, Influence, Model, Output, SUMS, Terms};
use fdvf_core::moments::streamed::{Round, TASKS};
use fdvf_core::moments::{accumulate, tally as tallies};
use numpy::{PyArrayDyn, PyReadwriteArrayDyn};
use pyo3::prelude::*;

use super::held::{Held, Object, array, field};
use super::requests::shape;
use crate::arrays::run_kernel;

type Out<'py> = PyReadwriteArrayDyn<'py, f64>;
pub type Floats<'py> = Bound<'py, PyArrayDyn<f64>>;

#[pyfunction]
pub fn reward_moments<'py>(py: Python<'py>, view: Object<'py>) -> PyResult<Floats<'py>> {
    let held = Held::default();
    let episodes = held.episodes(&view)?;
    let mut out = vec![[0.0, 0.0, 0.0, f64::INFINITY, f64::NEG_INFINITY]; episodes.horizon.steps()];
    run_kernel(py, || tallies::reward_moments(&episodes, &mut out))?;
    array(py, out.into_flattened(), &[episodes.horizon.steps(), 5])
}

#[pyfunction]
pub fn tally<'py>(
    py: Python<'py>,
    view: Object<'py>,
    target: Option<Object<'py>>,
    observation: Object<'py>,
    mut sums: Out,
    mut moves: Out,
) -> PyResult<()> {
    let held = Held::default();
    let (episodes, observation) = (held.episodes(&view)?, held.slice(&observation)?);
    let target = target.map(|target| held.target(&target)).transpose()?;
    let (sums, moves) = (
        sums.as_slice_mut()?.as_chunks_mut().0,
        moves.as_slice_mut()?,
    );
    run_kernel(py, || {
        tallies::tally(&episodes, target, observation, sums, moves)
    })
}

#[pyfunction]
pub fn sums_size<'py>(
    design: Object<'py>,
    layout: (bool, bool),
    aims: Vec<Object<'py>>,
) -> PyResult<usize> {
    let held = Held::default();
    Ok(shape(&held.design(&design)?, layout, &held.aims(&aims)?).size)
}

#[pyfunction]
pub fn add_sums<'py>(
    view: Object<'py>,
    design: Object<'py>,
    layout: (bool, bool),
    aims: Vec<Object<'py>>,
    pool: Option<Object<'py>>,
    mut out: Out,
) -> PyResult<()> {
    let held = Held::default();
    let (episodes, design, aims) = (
        held.episodes(&view)?,
        held.design(&design)?,
        held.aims(&aims)?,
    );
    let (pool, out) = (
        pool.map(|pool| held.pool(&pool)).transpose()?,
        out.as_slice_mut()?,
    );
    run_kernel(view.py(), || {
        accumulate::accumulate(
            &episodes,
            &design,
            &shape(&design, layout, &aims),
            &aims,
            pool,
            out,
        )
    })
}

/// `round` is its task, its step, and its input.
#[pyfunction]
pub fn add_round<'py>(
    view: Object<'py>,
    design: Object<'py>,
    targets: Vec<Object<'py>>,
    round: (usize, usize, Object<'py>),
    mut out: Out,
) -> PyResult<()> {
    let held = Held::default();
    let (episodes, design, targets) = (
        held.episodes(&view)?,
        held.design(&design)?,
        held.targets(&targets)?,
    );
    let round = Round {
        task: TASKS[round.0],
        step: round.1,
        input: held.slice(&round.2)?.to_vec(),
    };
    let out = out.as_slice_mut()?;
    run_kernel(view.py(), || round.add(&episodes, &design, &targets, out))
}

impl<'py> Held<'py> {
    /// "rewards", "returns", or the tables of a model.
    fn terms(&self, terms: &Object<'py>) -> PyResult<Terms<'_>> {
        if let Ok(name) = terms.extract::<String>() {
            return Ok(if name == "returns" {
                Terms::Returns
            } else {
                Terms::Rewards
            });
        }
        let [values, q, controls, imputed] =
            ["values", "q", "controls", "imputed"].map(|name| self.get(terms, name));
        Ok(Terms::Residuals(Model {
            values: values?,
            q: q?,
            controls: controls?,
            imputed: imputed?,
        }))
    }
}

#[pyfunction]
pub fn importance_sums<'py>(
    py: Python<'py>,
    view: Object<'py>,
    targets: Vec<Object<'py>>,
    terms: Object<'py>,
) -> PyResult<Floats<'py>> {
    let held = Held::default();
    let (episodes, targets, terms) = (
        held.episodes(&view)?,
        held.targets(&targets)?,
        held.terms(&terms)?,
    );
    let shape = [episodes.horizon.steps(), SUMS, targets.len()];
    let mut out = vec![0.0; shape.iter().product()];
    run_kernel(py, || {
        importance::weigh(
            &episodes,
            0..episodes.count(),
            &targets,
            terms,
            Output::Sums(&mut out),
        )
    })?;
    array(py, out, &shape)
}

#[pyfunction]
pub fn importance_influence<'py>(
    view: Object<'py>,
    members: (usize, usize),
    targets: Vec<Object<'py>>,
    terms: Object<'py>,
    log_factor: Object<'py>,
    centre: Object<'py>,
    mut out: Out,
) -> PyResult<()> {
    let held = Held::default();
    let (episodes, targets, terms) = (
        held.episodes(&view)?,
        held.targets(&targets)?,
        held.terms(&terms)?,
    );
    let request = Influence {
        log_factor: held.slice(&log_factor)?,
        centre: held.slice(&centre)?,
        out: out.as_slice_mut()?,
    };
    run_kernel(view.py(), || {
        importance::weigh(
            &episodes,
            members.0..members.1,
            &targets,
            terms,
            Output::Influence(request),
        )
    })
}

/// The columns and the readings.
#[pyfunction]
pub fn step_influence<'py>(
    py: Python<'py>,
    view: Object<'py>,
    members: (usize, usize),
    design: Object<'py>,
    targets: Vec<Object<'py>>,
    fit: Object<'py>,
) -> PyResult<(Floats<'py>, Floats<'py>)> {
    let held = Held::default();
    let (episodes, design, targets) = (
        held.episodes(&view)?,
        held.design(&design)?,
        held.targets(&targets)?,
    );
    let get = |name| held.get::<f64>(&fit, name);
    let fit = steps::Fit {
        values: get("values")?,
        weights: get("weights")?,
        controls: get("controls")?,
        imputed: get("imputed")?,
        removed: get("removed")?,
        restored: get("restored")?,
        memory: get("memory")?,
        probed: held.get(&fit, "probed")?,
        divisors: get("divisors")?,
        sampled: field(&fit, "sampled")?,
    };
    let shapes = [
        [steps::COLUMNS, targets.len(), members.1 - members.0],
        [episodes.horizon.steps(), steps::READINGS, targets.len()],
    ];
    let [mut out, mut readings] = shapes.map(|shape| vec![0.0; shape.iter().product()]);
    run_kernel(py, || {
        steps::influence(
            &episodes,
            members.0..members.1,
            &design,
            &targets,
            fit,
            &mut out,
            &mut readings,
        )
    })?;
    Ok((
        array(py, out, &shapes[0])?,
        array(py, readings, &shapes[1])?,
    ))
}

#[pyfunction]
pub fn pooled_influence<'py>(
    view: Object<'py>,
    members: (usize, usize),
    design: Object<'py>,
    pool: Object<'py>,
    totals: (f64, f64, f64),
    fits: Vec<(Object<'py>, Object<'py>)>,
) -> PyResult<Floats<'py>> {
    let held = Held::default();
    let (episodes, design, pool) = (
        held.episodes(&view)?,
        held.design(&design)?,
        held.pool(&pool)?,
    );
    let totals = pooled::Totals {
        first_scale: totals.0,
        scale: totals.1,
        mean_step: totals.2,
    };
    let fit = |(target, fit): &(Object<'py>, Object<'py>)| {
        let get = |name| held.get::<f64>(fit, name);
        Ok(pooled::Fit {
            target: held.target(target)?,
            value: field(fit, "value")?,
            first_value: get("first_value")?,
            weights: get("weights")?,
            values: get("values")?,
            reward: get("reward")?,
            following: get("following")?,
            baseline: get("baseline")?,
            offset: get("offset")?,
            cell_weight: get("cell_weight")?,
            removed: get("removed")?,
            restored: get("restored")?,
            mean_weight: get("mean_weight")?,
            cell_mass: get("cell_mass")?,
            memory: field(fit, "memory")?,
            probed: field(fit, "probed")?,
        })
    };
    let fits = fits.iter().map(fit).collect::<PyResult<Vec<_>>>()?;
    let shape = [fits.len(), pooled::COLUMNS, members.1 - members.0];
    let mut out = vec![0.0; shape.iter().product()];
    run_kernel(view.py(), || {
        pooled::influence(
            &episodes,
            members.0..members.1,
            &design,
            (pool, totals),
            &fits,
            &mut out,
        )
    })?;
    array(view.py(), out, &shape)
}

#[pyfunction]
pub fn gain_influence<'py>(
    view: Object<'py>,
    members: (usize, usize),
    advantages: Object<'py>,
    targets: Vec<Object<'py>>,
    request: Object<'py>,
) -> PyResult<Floats<'py>> {
    let held = Held::default();
    let (episodes, advantages, targets) = (
        held.episodes(&view)?,
        held.family(&advantages)?,
        held.targets(&targets)?,
    );
    let request = gains::Request {
        advantages: &*advantages,
        worth: held.get(&request, "worth")?,
        trend: held.get(&request, "trend")?.as_chunks().0,
    };
    let shape = [gains::COLUMNS * targets.len() + 1, members.1 - members.0];
    let mut out = vec![0.0; shape.iter().product()];
    run_kernel(view.py(), || {
        gains::influence(
            &episodes,
            members.0..members.1,
            &targets,
            &request,
            &mut out,
        )
    })?;
    array(view.py(), out, &shape)
}

/// For each row of a whole shard: its reward, its μ and its weight; then the weight of each episode's
/// first future. Unless they are pooled, the weights are the episodes' own.
#[pyfunction]
#[pyo3(signature = (view, target, pool=None))]
pub fn rows<'py>(
    py: Python<'py>,
    view: Object<'py>,
    target: Object<'py>,
    pool: Option<Object<'py>>,
) -> PyResult<Vec<Floats<'py>>> {
    let held = Held::default();
    let (episodes, target) = (held.episodes(&view)?, held.target(&target)?);
    let pool = pool.map(|pool| held.pool(&pool)).transpose()?;
    let parts = run_kernel(py, || {
        fdvf_core::moments::pool::write_out(&episodes, target, pool)
    })?;
    let convert = |part: Vec<f64>| {
        let shape = [part.len()];
        array(py, part, &shape)
    };
    parts.into_iter().map(convert).collect()
}

/// A family's columns on a whole shard, flat: its codes or else its numbers.
#[pyfunction]
pub fn features<'py>(
    py: Python<'py>,
    view: Object<'py>,
    family: Object<'py>,
) -> PyResult<Vec<Object<'py>>> {
    let held = Held::default();
    let (episodes, family) = (held.episodes(&view)?, held.family(&family)?);
    let mut columns = Vec::from_iter((0..family.columns()).map(|_| Column::default()));
    run_kernel(py, || family.fill(&episodes.whole(), &mut columns))?;
    let rows = episodes.whole().size();
    let convert = |column: Column| match column.numbers.len() / rows {
        0 => Ok(array(py, column.codes, &[rows])?.into_any()),
        width => Ok(array(py, column.numbers, &[rows, width])?.into_any()),
    };
    columns.into_iter().map(convert).collect()
}

#[pyfunction]
pub fn faded<'py>(
    view: Object<'py>,
    numbers: Object<'py>,
    decay: f32,
    ahead: bool,
) -> PyResult<Bound<'py, PyArrayDyn<f32>>> {
    let held = Held::default();
    let (episodes, numbers) = (held.episodes(&view)?, held.slice(&numbers)?);
    let tile = episodes.whole();
    let sums = run_kernel(view.py(), || {
        fdvf_core::features::predictive::faded(&tile, numbers, decay, ahead)
    })?;
    array(view.py(), sums, &[tile.size(), numbers.len() / tile.size()])
}

#[pyfunction]
pub fn window_hashes<'py>(
    py: Python<'py>,
    view: Object<'py>,
    window: Object<'py>,
) -> PyResult<Bound<'py, PyArrayDyn<u64>>> {
    let held = Held::default();
    let (episodes, window) = (held.episodes(&view)?, held.window(&window)?);
    let tile = episodes.whole();
    array(
        py,
        run_kernel(py, || {
            tile.window()
                .flat_map(|step| window.hashes(&tile, step))
                .collect()
        })?,
        &[tile.size()],
    )
}

#[pyfunction]
pub fn tokens<'py>(
    py: Python<'py>,
    view: Object<'py>,
    tokenizer: Object<'py>,
) -> PyResult<Bound<'py, PyArrayDyn<u32>>> {
    let held = Held::default();
    let (episodes, (tokenizer, alphabet)) = (held.episodes(&view)?, held.tokenizer(&tokenizer)?);
    let tile = episodes.whole();
    let mut out = vec![0; tile.size()];
    run_kernel(py, || tokenizer.apply(&tile, alphabet, &mut out))?;
    array(py, out, &[tile.size()])
}

/// `parts` are arrays [columns, episodes], whose first columns are each compared with the one that
/// `against` names. Returns those columns centred, and [columns, 6]: the sums of `powers::centred`,
/// then those of `powers::apart`.
#[pyfunction]
pub fn column_powers<'py>(
    py: Python<'py>,
    parts: Vec<Object<'py>>,
    centre: Vec<f64>,
    weights: Object<'py>,
    against: Vec<usize>,
) -> PyResult<(Floats<'py>, Floats<'py>)> {
    let held = Held::default();
    let weights: &[f64] = held.slice(&weights)?;
    let parts = parts
        .iter()
        .map(|part| held.slice::<f64>(part))
        .collect::<PyResult<Vec<_>>>()?;
    let (count, joint) = (weights.len(), against.len());
    let (gaps, sums) = run_kernel(py, || {
        let (mut gaps, mut sums) = (vec![0.0; (joint + 1) * count], vec![[0.0; 6]; centre.len()]);
        for (index, column) in parts.iter().flat_map(|part| part.chunks(count)).enumerate() {
            let out = &mut gaps[index.min(joint) * count..][..count];
            sums[index][..4].copy_from_slice(&powers::centred(column, centre[index], weights, out));
        }
        gaps.truncate(joint * count);
        for (index, &other) in against
            .iter()
            .enumerate()
            .filter(|(index, other)| index != *other)
        {
            let [left, right] = [index, other].map(|column| &gaps[column * count..][..count]);
            sums[index][4..].copy_from_slice(&powers::apart(left, right));
        }
        (gaps, sums)
    })?;
    Ok((
        array(py, gaps, &[joint, count])?,
        array(py, sums.into_flattened(), &[centre.len(), 6])?,
    ))
}
