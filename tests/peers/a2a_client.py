"""The official A2A SDK as a client of `mdos a2a`. It prints one line for each thing that it has tried."""

import asyncio
import subprocess
import sys
import uuid
from collections.abc import AsyncIterator

import httpx
from a2a.client import ClientConfig, create_client
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import A2AError
from google.protobuf.json_format import ParseDict


def request(intent: str, message_id: str = "", **params: int) -> a2a.SendMessageRequest:
    parts = [{"data": {"intent": intent, "params": params}}]
    message = {"messageId": message_id or str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts}
    sent: a2a.SendMessageRequest = ParseDict({"message": message}, a2a.SendMessageRequest())
    return sent


def state(status: a2a.TaskStatus) -> str:
    return a2a.TaskState.Name(status.state).removeprefix("TASK_STATE_")


async def until(events: AsyncIterator[a2a.StreamResponse], wanted: str) -> tuple[str, list[str]]:
    """Reads events up to the wanted state. Returns the task's id, and the text of its artifacts."""
    texts: list[str] = []
    async for event in events:
        if event.HasField("artifact_update"):
            texts.append(event.artifact_update.artifact.parts[0].text)
        elif event.HasField("task") and state(event.task.status) == wanted:
            return event.task.id, [artifact.parts[0].text for artifact in event.task.artifacts]
        elif event.HasField("status_update") and state(event.status_update.status) == wanted:
            return event.status_update.task_id, texts
    raise AssertionError(f"the stream ended before {wanted}")


async def main(base: str, token: str) -> None:
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http:
        streaming = await create_client(base, ClientConfig(httpx_client=http, streaming=True))
        blocking = await create_client(base, ClientConfig(httpx_client=http, streaming=False))
        card = await streaming.get_extended_agent_card(a2a.GetExtendedAgentCardRequest())
        print("skills", *[skill.id for skill in card.skills])

        first, texts = await until(blocking.send_message(request("greet", "m1", n=2)), "COMPLETED")
        again, _ = await until(streaming.send_message(request("greet", "m1", n=2)), "COMPLETED")
        print("allowed", texts, first == again)

        events = streaming.send_message(request("asks"))
        asking, _ = await until(events, "AUTH_REQUIRED")
        subscription = streaming.subscribe(a2a.SubscribeToTaskRequest(id=asking))
        await until(subscription, "AUTH_REQUIRED")
        await asyncio.to_thread(subprocess.run, ["mdos", "approve", asking], check=True, capture_output=True)
        print("approved", (await until(events, "COMPLETED"))[1], (await until(subscription, "COMPLETED"))[1])

        events = streaming.send_message(request("slow"))
        slow, _ = await until(events, "WORKING")
        print("cancelled", state((await blocking.cancel_task(a2a.CancelTaskRequest(id=slow))).status))
        await until(events, "CANCELED")

        refused, _ = await until(blocking.send_message(request("other")), "REJECTED")
        task = await blocking.get_task(a2a.GetTaskRequest(id=refused))
        print("refused", task.status.message.parts[0].text.split(";")[0])

        listed = await blocking.list_tasks(a2a.ListTasksRequest())
        print("listed", *[state(task.status) for task in listed.tasks])
        for task_id in [first, "0000000000000000"]:
            try:
                await blocking.cancel_task(a2a.CancelTaskRequest(id=task_id))
            except A2AError as error:
                print(type(error).__name__)


asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), 120))
