"""Chooses what is explored of a program, and how: by its model, or by a run if it is written by hand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from polymagic.tuning.tunable import TunableFunction
from polymagic.views.model.explored import ExploredProgram
from polymagic.views.model.observed import ObservedKernel
from polymagic.views.model.state import State
from polymagic.views.widget.kernel_session import KernelSession
from polymagic.views.widget.session import Session

Subject = ExploredProgram | ObservedKernel


def subject_of(program: TunableFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Subject:
    return (ObservedKernel if program.is_by_hand else ExploredProgram.of)(program, args, kwargs)


def session_of(subject: Subject, state: State) -> Session | KernelSession:
    return KernelSession(subject, state) if isinstance(subject, ObservedKernel) else Session(subject, state)
