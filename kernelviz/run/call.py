"""`KernelCall`: a program with its arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError
from kernelviz.program.launch_shape import example_sizes
from kernelviz.program.program import Program
from kernelviz.run.arguments import (
    Arguments,
    ArrayArgument,
    arrays_of,
    complete_arguments,
    given_arguments,
    scalars_of,
    with_copied_arrays,
)


@dataclass(frozen=True)
class MagicLine:
    """The `%%kernelviz` line that a call was written on. It is kept so that advice can give a corrected line."""

    variable: str | None  # the name that the line assigns the kernel to
    expressions: Mapping[str, str]  # the Python text of each argument and option
    spare_variable: str = "kernel"  # a name that the notebook does not use
    suggested: Mapping[str, str] = field(default_factory=dict)  # for the arguments that the line lacks

    def to_copy(self, changes: Mapping[str, str]) -> str:
        """Return the line with these changes, after a newline and a tab, which make the explorer show it as code."""
        pairs = (f"{name}={text}" for name, text in {**self.expressions, **changes}.items())
        return "\n\t" + " ".join(["%%kernelviz", *filter(None, [self.variable]), *pairs])


@dataclass(frozen=True, eq=False, repr=False)
class KernelCall:
    """A program, its arguments, and the user's NumPy function that says what it should compute.

    A call may leave arguments out, as that of a `Kernel` does. Only a `completed()` call can be run.
    """

    program: Program  # specialised to the sizes among the arguments
    arguments: Arguments = field(default_factory=dict)
    reference: Callable[..., Any] | None = None
    magic_line: MagicLine | None = None

    @property
    def scalars(self) -> dict[str, Any]:
        """The scalar arguments, as Python values."""
        return scalars_of(self.arguments)

    @property
    def arrays(self) -> dict[str, ArrayArgument]:
        """The array arguments."""
        return arrays_of(self.arguments)

    @property
    def launches(self) -> tuple[Launch, ...]:
        """The program's launches for these arguments. Raises LaunchError if one is past a limit."""
        return self.program.launches(self.scalars)

    @property
    def is_checkable(self) -> bool:
        """Whether there is something to check the results against: the user's reference, or an algorithm."""
        return bool(self.reference or self.program.has_reference)

    def with_program(self, program: Program) -> KernelCall:
        """Return the same call of another program that has the same parameters."""
        return replace(self, program=program.for_sizes(self.scalars))

    def with_arguments(self, positional: Sequence[Any], named: Mapping[str, Any]) -> KernelCall:
        """Return this call with more arguments, whose arrays a run writes in place."""
        return self._with_checked_arguments(given_arguments(self.program.general, positional, named))

    def with_defaults(
        self, positional: Sequence[Any], named: Mapping[str, Any], reference: Callable[..., Any] | None = None
    ) -> KernelCall:
        """Return this call with copies of more arguments, and with `reference` if one is given."""
        if reference is not None and not callable(reference):
            raise ArgumentError(
                f"reference= takes a function such as `lambda A, B: A @ B`, not {type(reference).__name__}."
            )
        call = self._with_checked_arguments(
            with_copied_arrays(given_arguments(self.program.general, positional, named))
        )
        call.program.launches(call.scalars)  # raises LaunchError if a launch exceeds a limit
        return replace(call, reference=reference or self.reference)

    def with_example_sizes(self) -> KernelCall:
        """Return this call with an example value for each symbolic size that has none, or itself if all have one."""
        general = self.program.general
        if all(name in self.arguments for name in general.sizes):
            return self
        return self.with_defaults((), {"args": example_sizes(general.launch_shapes(), general.sizes, self.scalars)})

    def completed(self, *, digits: bool = False) -> KernelCall:
        """Return this call with seeded inputs and zeroed outputs for the arrays that it leaves out.

        With `digits`, seeded inputs are single digits. Raises ArgumentError if an argument cannot be made up.
        """
        return replace(self, arguments=complete_arguments(self.program, self.arguments, digits=digits))

    def _with_checked_arguments(self, given: Arguments) -> KernelCall:
        arguments = {**self.arguments, **given}
        return replace(self, program=self.program.for_sizes(scalars_of(arguments)), arguments=arguments)
