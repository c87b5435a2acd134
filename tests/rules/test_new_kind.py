"""The example in docs/internals.md is a whole rule."""

import re
from pathlib import Path

from inplace_magic.rules import RULES

MANUAL = Path(__file__).parents[2] / "docs" / "internals.md"


def test_one_module_and_one_line_give_a_finding(watched):
    (module,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    namespace = {"__name__": "inplace_magic.rules", "__package__": "inplace_magic.rules"}
    exec(module.replace("Kind.NOISY_WRITE", "Kind.LOST_WRITE"), namespace)  # an enum is closed
    RULES.append(namespace["NoisyWriteRule"])
    try:
        finding = watched("""
            layer = nn.Linear(2, 2)
            for _ in range(3):
                nn.init.normal_(layer.weight)
                layer(torch.ones(2)).sum().backward()
        """).finding
    finally:
        RULES.pop()
    assert finding.headline == "Line 4 drew `layer.weight` anew."
    assert (finding.severity, finding.count, finding.write.lineno) == ("warning", 2, 4)
    assert finding.suggestion == "Draw it before training."
