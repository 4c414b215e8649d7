"""Fits a request to one target, on a copy, afresh for every attempt.

What the target cannot take is dropped or rewritten with a notice, or refused where that would change the meaning.
"""

from seamreach.llm.draft import Draft
from seamreach.llm.fitting.binding import drop_stale_thinking
from seamreach.llm.fitting.history import repair_history
from seamreach.llm.fitting.parameters import fit_max_tokens, fit_output, fit_sampling, fit_stop
from seamreach.llm.fitting.reasoning import fit_reasoning
from seamreach.llm.fitting.tools import fit_tools


def fit(draft: Draft) -> None:
    repair_history(draft)
    fit_tools(draft)
    fit_output(draft)
    drop_stale_thinking(draft)
    fit_max_tokens(draft)
    fit_sampling(draft, reasoning=fit_reasoning(draft))
    fit_stop(draft)
