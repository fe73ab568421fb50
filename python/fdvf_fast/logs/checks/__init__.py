"""Statistical checks of a log and its policies, on a sample of bounded size.

Each rests on a tail bound that holds at any sample size, so tiny logs and rare cells raise no
false alarms.
"""
