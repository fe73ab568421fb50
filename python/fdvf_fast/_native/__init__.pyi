from . import confounding as confounding
from . import data as data
from . import engine as engine
from . import learn as learn
from . import loss as loss
from . import model as model
from . import text as text
from . import theory as theory
