"""Generated programs of ops, views, aliases and writes, with PyTorch as the oracle."""

import contextlib
import itertools
import linecache
import os
import re
from textwrap import indent

import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import inplace_magic

START = """\
a = torch.tensor([[0.3, -0.7], [1.1, 0.4]], dtype=torch.float64, requires_grad=True)
b = torch.tensor([[-0.2, 0.9], [0.6, -1.3]], dtype=torch.float64, requires_grad=True)
t0, t1, t2 = a * 1.5, b + 0.1, torch.tensor([[0.5, 1.5], [-0.8, 0.2]], dtype=torch.float64)
"""
VALUES = [
    *("{0}.exp()", "{0}.sin()", "{0}.tanh()", "{0}.relu()", "{0} * {1}", "{0} + {1}", "{0} @ {1}"),
    *("{0}.clone()", "{0} * a", "{0}[0] * {1}", "{0}.softmax(0)", "{0}[:, :1].cos() + {1}"),
]
ALIASES = ["{0}", "{0}.t()", "{0}[:]", "{0}.view_as({1})", "{0}.detach()", "{0}.data"]
WRITES = [
    *("{0} += 0.5", "{0}.mul_(0.7)", "{0}[0] = 0.25", "{0}[1] *= 1.5", "{0}.tanh_()"),
    *("{0}[0].sin_()", "{0}.add_({1}.clone())", "{0}[:, 1].mul_({1}[0].clone())"),
    *("{0}.detach().sub_(0.2)", "with torch.no_grad(): {0} *= 1.3"),
]
SILENT_WRITES = [
    *("{0}.data.add_(0.4)", "{0}.data[0] *= 1.7", "{0}.data[1, 1] = 0.9", "a.data.mul_(1.2)"),
    *("{0}.detach().numpy()[0, 1] += 0.6", "{0}.data.add_(0.0)"),
]
ENDINGS = [
    "{loss}.backward()\ngrads = a.grad, b.grad",
    "grads = torch.autograd.grad({loss}, [b], allow_unused=True)",
    "{loss}.backward(inputs=[a])\ngrads = (a.grad,)",
]
EXAMPLES = int(os.environ.get("EXAMPLES", 300))


@st.composite
def programs(draw):
    names, lines = ["t0", "t1", "t2"], []
    pools = draw(st.sampled_from([[WRITES], [SILENT_WRITES] * 2, [WRITES, SILENT_WRITES]]))
    for _ in range(draw(st.integers(2, 9))):
        pool = draw(st.sampled_from([VALUES, VALUES, ALIASES, *pools]))
        line = draw(st.sampled_from(pool)).format(
            *(draw(st.sampled_from(names[::-1])) for _ in "01")
        )
        if pool in (VALUES, ALIASES):
            names.append(f"t{len(names)}")
            line = f"{names[-1]} = {line}"
        lines.append(line)
    terms = [name for name in names if draw(st.booleans())] + names[-1:]
    loss = f"(({' + '.join(terms)} + a + b) * torch.tensor([[1.0, 2.3], [3.7, 5.9]])).sum()"
    return START + "\n".join(lines) + "\n" + draw(st.sampled_from(ENDINGS)).format(loss=loss)


def run(program, context):
    namespace, error = {"torch": torch}, None
    try:
        with context as entered:
            exec(program, namespace)
    except RuntimeError as caught:
        error = str(caught)
    return namespace, error, entered


def contents(namespace):
    tensors = {name: value for name, value in namespace.items() if torch.is_tensor(value)}
    grads = [grad if grad is None else grad.tolist() for grad in namespace.get("grads", ())]
    return repr(({name: (t.tolist(), t._version) for name, t in tensors.items()}, grads))


@settings(max_examples=EXAMPLES)
@given(programs(), st.sampled_from([300, 0]))
def test_watching_changes_nothing_and_errors_are_exact(program, max_steps):
    plain, plain_error, _ = run(program, contextlib.nullcontext())
    watched, error, trace = run(program, inplace_magic.watch(max_steps=max_steps))
    assert (contents(watched), error) == (contents(plain), plain_error)

    errors = {finding.kind for finding in trace.findings if finding.severity == "error"}
    assert ("saved-overwritten" in errors) == ("modified by an inplace" in (error or ""))
    if error is None:
        copying = torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copy: copy)
        right, _, _ = run(program, copying)
        pairs = zip(plain["grads"], right["grads"], strict=True)
        differs = any(
            grad is not None
            and not torch.allclose(grad, good, rtol=1e-11, atol=1e-13, equal_nan=True)
            for grad, good in pairs
        )
        assert ("silent-overwrite" in errors) == differs


_numbers = itertools.count()


def watch_with_source(text, notes=False):
    name = f"<generated-{next(_numbers)}>"
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    try:
        namespace, error, trace = run(compile(text, name, "exec"), inplace_magic.watch())
    finally:
        del linecache.cache[name]
    return namespace, error, [f for f in trace.findings if notes or f.severity != "note"], name


def in_a_function(program):
    return f"def main():\n{indent(program, '    ')}\n    return grads\ngrads = main()"


def with_a_helper(program):
    """Each write moves into a function, whose parameters are named as the caller's tensors."""
    lines = []
    for line in program.split("\n"):
        if line not in START and not re.match(r"t\d+ = |grads = |\(\(", line):
            names = ", ".join(dict.fromkeys(re.findall(r"\b(?:t\d+|a)\b", line)))
            line = f"def write({names}):\n    {line}\nwrite({names})"
        lines.append(line)
    return "\n".join(lines)


@settings(max_examples=EXAMPLES // 2, suppress_health_check=list(HealthCheck))
@given(programs(), st.sampled_from([str, in_a_function, with_a_helper]))
def test_following_the_first_card_leaves_the_right_gradient(program, layout):
    right, refused, _ = run(
        program, torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda t: t)
    )
    assume(refused is None)
    text = layout(program) + "\n"
    repaired, error, alarms, name = watch_with_source(text)
    if alarms:
        assume(all(finding.kind != "gradient-cut" for finding in alarms))  # that changes gradients
        assert alarms[0].proposal, text + alarms[0].message
        assume("Drop `.data`" not in alarms[0].proposal.description)  # and so does that
        text = alarms[0].proposal.sources[name]
        repaired, error, alarms, name = watch_with_source(text)
    assert (error, alarms) == (None, []), text
    for grad, good in zip(repaired["grads"], right["grads"], strict=True):
        assert (grad is None) == (good is None), text
        assert grad is None or torch.allclose(grad, good, rtol=1e-9, equal_nan=True), text


def run_in_loop(program, first_late_line, context):
    """Five clean rounds run the early lines. The sixth adds the rest of the program."""
    *lines, ending = re.split(r"\n(?!grads = [(a])", program.removeprefix(START))
    late = [f"if last:\n    {line}" for line in lines[first_late_line:]]
    early = f"({' + '.join(['a', 'b', 't0 * t1'])}).sum().backward()"
    body = [START, *lines[:first_late_line], *late, "if last:\n" + indent(ending, "    ")]
    body = indent("\n".join([*body, f"else:\n    {early}"]), "    ")
    return run(f"for last in [False] * 5 + [True]:\n{body}", context)


@settings(max_examples=EXAMPLES // 2)
@given(programs(), st.integers(0, 9))
def test_a_long_loop_gets_the_same_errors_as_a_short_one(program, first_late_line):
    runs = [
        run_in_loop(program, first_late_line, inplace_magic.watch(max_steps=n)) for n in (300, 0)
    ]
    (full, full_error, full_trace), (short, error, trace) = runs
    assert (contents(short), error) == (contents(full), full_error)

    def errors(trace):
        places = [(f.kind, f.saved, f.write) for f in trace.findings if f.severity == "error"]
        return {
            (kind, saved and saved.lineno, write and write.lineno) for kind, saved, write in places
        }

    assert errors(trace) == errors(full_trace)
