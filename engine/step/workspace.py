"""What the kernel works with, besides the batch and the subjects."""

from typing import Annotated, NamedTuple

from ogive.models.adaptive.catalog import Catalog, Shared
from ogive.models.adaptive.rules import Rules
from ogive.models.adaptive.selection import Shortlist
from ogive.models.bank import MAX_SKILLS
from ogive.models.compiled import F64, I32, Array, Flag, Record
from ogive.models.dynamics.sites import Site
from ogive.models.filter import OwnItem
from ogive.state.subject.head import Output

from .detectors import ReviewRequest
from .facets import Facets


class KernelWorkspace(Record):
    """The settings, the place in the batch, and the scratch records that a kernel cannot allocate."""

    rules: Rules
    selects: Flag
    agreement: F64
    joint_model_is_timed: Flag

    row: I32
    candidate: I32
    readings: I32
    slot: I32  # of the subject that a review is about
    review: ReviewRequest

    shortlist: Shortlist
    one_off: OwnItem
    site: Site
    output: Output
    own_skill_rows: Annotated[Array, I32, MAX_SKILLS]


class ScaleArrays(NamedTuple):
    """A scale as the kernel sees it. `workspace`, `fitted` and `population` hold one record each."""

    workspace: Array
    fitted: Array
    population: Array
    shared: Shared
    catalog: Catalog
    facets: Facets


class BatchResults(NamedTuple):
    outcomes: Array
    estimates: Array  # (responses, RAT estimates)
    skills: Array  # (responses, MAX_SKILLS, theta and se)
    readings: Array  # the first `workspace.readings` are filled
