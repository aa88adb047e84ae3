"""From statements back to Stan text, keeping the user's line for each printed line."""

from collections.abc import Iterator

from sandwich_stan.language import syntax as s


def value_of(term: s.Term) -> s.Expression:
    if term.factor is None:
        return term.core
    return s.Unary("-", term.core) if str(term.factor) == "-1" else s.Binary("*", term.factor, term.core)


def headline(statement: s.Statement) -> str:
    """A simple statement's text, or the opening of a compound one without its brace."""
    match statement:
        case s.Declare(sized, name, value):
            return f"{sized} {name};" if value is None else f"{sized} {name} = {value};"
        case s.Assign(target, operator, value):
            return f"{target} {operator} {value};"
        case s.Sample(variate, distribution, arguments, bounds):
            cut = f" T[{bounds.first or ''}, {bounds.last or ''}]" if bounds else ""
            return f"{variate} ~ {distribution}({s.listed(arguments)}){cut};"
        case s.Increment(value, jacobian):
            return f"{'jacobian' if jacobian else 'target'} += {value};"
        case s.Term(core=s.Call(function, arguments), factor=None) if function.endswith(("_lupdf", "_lupmf")):
            return headline(s.Sample(arguments[0], function[:-6], arguments[1:], statement.truncation))
        case s.Term():
            return headline(s.Increment(value_of(statement)))
        case s.Invoke(call):
            return f"{call};"
        case s.Return(value):
            return "return;" if value is None else f"return {value};"
        case s.Verbatim(text):
            return text
        case s.If(condition):
            return f"if ({condition})"
        case s.While(condition):
            return f"while ({condition})"
        case s.For(variable, over):
            return f"for ({variable} in {over})"
        case s.Function(returns, name, names, types, data_only, body):
            arguments_ = zip(data_only, types, names, strict=True)
            texts = (f"{'data ' if data else ''}{kind} {argument}" for data, kind, argument in arguments_)
            return f"{returns} {name}({s.listed(texts)}){';' if body is None else ''}"
    assert isinstance(statement, s.Block)
    return f"profile({statement.profile})" if statement.profile else ""


def printed(body: s.Body, depth: int = 1) -> Iterator[tuple[str, int]]:
    indent = "  " * depth
    for statement in body:
        inner = getattr(statement, "body", None)
        if inner is None:
            yield indent + headline(statement), statement.line
            continue
        yield indent + f"{headline(statement)} {{".lstrip(), statement.line
        yield from printed(inner, depth + 1)
        if isinstance(statement, s.If) and statement.otherwise:
            yield indent + "} else {", statement.line
            yield from printed(statement.otherwise, depth + 1)
        yield indent + "}", statement.line
