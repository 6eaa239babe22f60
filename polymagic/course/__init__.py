"""The check that the course's notebooks call under each exercise."""

from __future__ import annotations

from typing import Any

from polymagic.course.exercises import EXERCISES


def check(exercise: str, /, **answers: Any) -> None:
    """Print "solved", or what is wrong with each answer to an exercise such as "4.1"."""
    if not (questions := EXERCISES.get(str(exercise))):
        raise ValueError(f"exercise {exercise} has no check")
    asked = ", ".join(f"`{name}`" for name in questions)
    faults = [f"`{name}` is not asked for, only {asked}" for name in answers if name not in questions]
    for name, question in questions.items():
        if fault := question.fault(answers.get(name, ...)):
            faults.append(f"`{name}`: {fault}")
    print("\n".join(f"not yet: {fault}" for fault in faults) or "solved")
