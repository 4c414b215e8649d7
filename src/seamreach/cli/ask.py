"""`seamreach ask`: one question. Only the answer goes to stdout, so that it can be piped."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seamreach.cli.options import ConfigOption, JsonOption, config_files
from seamreach.errors import SeamreachError

if TYPE_CHECKING:
    from seamreach.llm.reply import Reply


def ask(
    prompt: Annotated[
        list[str] | None, typer.Argument(help="The question. With none, or in place of a -, stdin is read.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option("--model", "-m", metavar="MODEL", help="provider/model, or a name from the config."),
    ] = None,
    system: Annotated[str | None, typer.Option("--system", "-s", metavar="TEXT", help="A system prompt.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, metavar="N", help="The most tokens to generate.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask a model, and stream its answer."""
    from seamreach.cli.terminal import run

    files = config_files(config, required=False)
    question = _read_prompt(prompt or [])
    reply = run(_ask(files, question, quiet=as_json, model=model, system=system, max_tokens=max_tokens))
    _report(reply, as_json=as_json)


def _read_prompt(words: list[str]) -> str:
    # Stdin is read only when asked for: under cron or inside a `while read` loop it is open, and not ours.
    if not words and not sys.stdin.isatty():
        words = ["-"]
    try:
        piped = sys.stdin.buffer.read().decode("utf-8-sig") if "-" in words else ""
        prompt = " ".join(f"\n\n{piped}\n\n" if word == "-" else word for word in words).strip()
        prompt.encode()
    except UnicodeError:
        raise SeamreachError("the prompt is not UTF-8 text. Convert it first, for example with iconv.") from None
    if not prompt:
        raise SeamreachError('there is no prompt. Write one, or pipe it in: seamreach ask "Why is the sky blue?"')
    return prompt


async def _ask(files: list[Path], prompt: str, *, quiet: bool, **fields: Any) -> "Reply":
    from seamreach.cli.answers import AnswerPrinter
    from seamreach.runtime.seam import Seam

    async with Seam(files) as seam, seam.stream(prompt, **fields) as stream:
        with AnswerPrinter() as printer:
            async for chunk in stream:
                if not quiet:
                    printer.show(chunk)
        return stream.reply


def _report(reply: "Reply", *, as_json: bool) -> None:
    from seamreach.agent.run import why_unfinished
    from seamreach.cli.answers import describe_usage
    from seamreach.cli.terminal import err, harmless, print_json

    finish = reply.finish
    if as_json:
        print_json({"text": reply.text, "thinking": reply.thinking, "usage": reply.usage, "finish": finish})
    elif finish.reason != "error":
        for notice in finish.notices:
            err.print(harmless(f"note: {notice}", "yellow"), soft_wrap=True)
        err.print(harmless(describe_usage(finish.model, reply.usage), "dim"), soft_wrap=True)
    if finish.reason == "length":
        raise SeamreachError("the answer was cut at the token limit. Raise --max-tokens, or shorten the prompt.")
    if finish.reason != "stop":
        raise SeamreachError(why_unfinished(finish))
