"""Print docs/troubleshooting.md, from the error catalogue. A test keeps the two equal."""

from ibspark.errors import Code, Exit

_INTRODUCTION = """\
# Troubleshooting

Every failure ends with its code, which is also `error.code` in JSON and has a heading below.

```sh
ibspark explain wrong-psid
```

If nothing answers, start with `ibspark doctor`. To report a fault, run the command again with
`--trace FILE`: the [trace](ports-and-views.md#traces) holds no keys.

<!-- Made by scripts/generate_troubleshooting.py from ibspark/errors.py. -->"""
_TITLES = {
    Exit.FAILED: "Failed",
    Exit.USAGE: "Wrong usage",
    Exit.REFUSED: "Refused or declined",
    Exit.UNREACHABLE: "Not reachable",
    Exit.BAD_IMAGE: "Bad image",
    Exit.INCOMPLETE: "Incomplete",
}

print(_INTRODUCTION)
for status, title in _TITLES.items():
    print(f"\n## {title}: exit {status.value}")
    for code in (code for code in Code if code.exit is status):
        print(f"\n### {code}\n\n{code.cause}\n")
        print(f"- Effect: {code.effect}\n- Recovery: {code.recovery}")
