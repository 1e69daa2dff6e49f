"""What an export says of its run, beside the results."""

from pydantic import Field

from signaldb_core.models.base import Answer, Moment
from signaldb_core.models.evaluators import EvaluatorSettings


class JudgeReviews(Answer):
    """All of a dataset's reviews of one version of an evaluator."""

    name: str
    version: str | None
    confusion: tuple[tuple[int, int], tuple[int, int]] = Field(
        description="A row for the judge's fail and pass, and a column for people's."
    )


class RunState(Answer):
    """All else that the server's gate knew of a run when it was exported. The first row holds it as JSON."""

    started_at: Moment | None = None
    set_version: str | None = None
    settings: dict[str, EvaluatorSettings] = Field(default={}, description="Of the run's evaluators.")
    still_open: bool = False
    set_aside: bool = False
    waiting: int = 0
    uncovered: bool = Field(default=False, description="It lacks some cases of its stored set.")
    uploaded_twice: list[str] = Field(default=[], description="Cases that two of its uploads hold.")
    removed_cases: list[str] = Field(default=[], description="Only earlier versions of its set hold them.")
    edited_cases: dict[str, int] | None = Field(
        default=None, description="Of a stored set: those edited by then, each with a number for its content."
    )
    history: list[str] = Field(default=[], description="The runs that count as its history, newest first.")
    judges: list[JudgeReviews] = Field(default=[], description="For `min_judge_kappa`.")
    inputs_withheld: bool = Field(
        default=False, description="Spans hold them, and the key may not read those."
    )
    labels_withheld: bool = Field(default=False, description="Its set's categories and tags have stand-ins.")
