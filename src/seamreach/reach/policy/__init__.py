"""Intent policies: what an agent may ask of an action that it has a grant for, and what it may see of the result.

`rules` gathers an agent's policies for one action, `sensitive` finds and masks fields, and `validation` checks the
policies against the actions. The stages in `reach.stages` enforce them.
"""
