"""The demo's stand-in for a model. It knows none of the sample data: each turn follows from the tool results."""

import json
import re
from typing import Any

from seamreach.llm.messages import ToolResult
from seamreach.llm.request import ChatRequest
from seamreach.testing import Call, Say

Turn = tuple[str, list[Call]]


def next_turn(request: ChatRequest, *, pace_s: float) -> Say:
    ticket = re.search(r"T-\d+", " ".join(message.text for message in request.messages if message.role == "user"))
    if ticket and request.tools:
        text, calls = _work_on(ticket[0], _results(request))
    else:
        text, calls = "I am the demo's scripted model, and all that I can do is work a support ticket.", []
    return Say(text, calls=calls, pace_s=pace_s)


def _results(request: ChatRequest) -> dict[str, ToolResult]:
    """The latest result of each tool."""
    names = {call.id: call.name for message in request.messages for call in message.tool_calls}
    blocks = (block for message in request.messages for block in message.content)
    return {names[block.call_id]: block for block in blocks if isinstance(block, ToolResult)}


def _work_on(ticket_id: str, results: dict[str, ToolResult]) -> Turn:
    # This protocol has no flag for an error result, so, like a model, we go by what the result says.
    data: dict[str, Any] = {name: json.loads(each.text) for name, each in results.items() if each.text.startswith("{")}
    if broken := sorted(results.keys() - data.keys() - {"crm_refund_create"}):
        return f"I cannot go on. {results[broken[0]].text}", []

    if "crm_ticket_read" not in data:
        return "I'll start with the ticket.", [Call("crm_ticket_read", {"id": ticket_id})]
    ticket = data["crm_ticket_read"]

    if "data_payments_list" not in data:
        customer = ticket["customer"]
        calls = [Call("crm_customer_read", {"id": customer}), Call("data_payments_list", {"customer": customer})]
        return f'They write: "{ticket["message"]}" I\'ll check their payments.', calls
    company, payment = data["crm_customer_read"]["company"], _repeated(data["data_payments_list"])
    if payment is None:
        return f"{company} paid once for each order, so there is nothing to refund.", []
    finding = f"{company} paid ${payment['usd']} twice for order {payment['order_id']}."

    if "crm_refund_create" not in results:
        refund = Call("crm_refund_create", {"payment": payment["id"], "usd": payment["usd"]})
        return f"{finding} I'll refund the second payment.", [refund]
    if "crm_refund_create" in data:
        return f"{finding} I refunded {payment['id']} as {data['crm_refund_create']['id']}.", []

    if "crm_ticket_escalate" not in data:
        escalation = Call("crm_ticket_escalate", {"ticket": ticket_id, "note": f"Refund {payment['id']}"})
        return "The gateway refused that refund, so I'll hand it to billing.", [escalation]
    case = data["crm_ticket_escalate"]["id"]
    return f"{finding} I may not refund that much, so billing has case {case} to refund {payment['id']}.", []


def _repeated(table: dict[str, Any]) -> dict[str, Any] | None:
    paid = set()
    for row in table["rows"]:
        payment = dict(zip(table["columns"], row, strict=True))
        if payment["order_id"] in paid:
            return payment
        paid.add(payment["order_id"])
    return None
