"""YAML values of under 1 KB that stand for a billion."""


def nested_lists():
    levels = [f"&a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(9)]
    return f"[&a0 x=1, {', '.join(levels)}]"


def nested_merges(depth=9):
    levels = [f"&a{n + 1} {{<<: [{', '.join([f'*a{n}'] * 10)}]}}" for n in range(depth)]
    return f"[&a0 {{seed: 1}}, {', '.join(levels)}]"
