from support.erasure import turn
from support.spans import logged, request, trace_id
from support.training import checked
from turnlog.conversations.training import training_example
from turnlog.producers import record_tool_call
from turnlog.projections.views.datasets import conversations_in
from turnlog.replay import MemoryLog, Runs


def examples_in(log, chat_id):
    return list(filter(None, map(training_example, conversations_in(log.iterate(chat_id)))))


def outlines(log, chat_id):
    """Return the chat's examples in outline, after checking that each comes back from `ingest` as it is."""
    examples = examples_in(log, chat_id)
    for example in examples:
        again = logged(example)
        [name] = again.chat_ids()
        assert examples_in(again, name) == [example]
    return list(map(checked, examples))


def call(call_id, name, arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def test_a_chat_has_its_corrected_messages_and_its_tools_up_to_the_last_answer():
    log = MemoryLog()
    log.write("message.user", {"content": "Where is it?\ud800"}, chat_id="c")
    with record_tool_call(log, "orders.find", [1042], chat_id="c") as tool:
        tool.result = {"at": "home"}
    log.write("tool.started", {"toolName": "never ends"}, chat_id="c", tool_call_id="x")
    log.write("message.assistant", {"messageId": "m", "content": "Lost"}, chat_id="c")
    log.write("content.correction", {"messageId": "m", "content": "At home"}, chat_id="c")
    log.write("message.user", {"content": "Thanks"}, chat_id="c")
    said = [("assistant", None, "orders_find"), ("tool", '{"at":"home"}'), ("assistant", "At home")]
    assert outlines(log, "c") == [[("user", "Where is it?\ufffd"), *said]]


def test_each_call_gets_an_id_of_its_own_and_its_result_at_once():
    messages = [
        {"role": "developer", "content": "Be brief", "name": "boss"},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:"}}]},
        {"role": "tool", "tool_call_id": "nobody's", "content": "stray"},
        {"role": "assistant", "content": None, "tool_calls": [call("0", "a"), call("1", "lost"), call("2" * 50, "b")]},
        {"role": "user", "content": "Hurry"},
        {"role": "tool", "tool_call_id": "2" * 50, "content": "B"},
        {"role": "tool", "tool_call_id": "0", "content": ""},
        {"role": "assistant", "content": "Again", "tool_calls": [call("0", "a", "not JSON")]},
        {"role": "tool", "tool_call_id": "0", "content": "A"},
    ]
    prompt = [("system", "Be brief"), ("user", "[image]")]
    tools = [("assistant", None, "a", "b"), ("tool", "(empty)"), ("tool", "B")]
    log = logged({"id": "c", "messages": messages})
    assert outlines(log, "c") == [[*prompt, *tools, ("user", "Hurry"), ("assistant", "Again", "a")]]


def test_a_run_gives_each_model_call_unless_a_later_one_goes_on_from_it():
    def agent(run):
        def ask(messages, **answer):
            run.model_call(lambda: answer, provider="p", model="m", system="Help", messages=messages)

        question = {"role": "user", "content": "Where?"}
        ask([question], toolCalls=[{"callId": "c", "toolName": "find", "args": {}}])
        ask([{"role": "user", "content": "A title?"}], text="Order")
        asked = {"role": "assistant", "tool_calls": [call("c", "find")]}
        ask([question, asked, {"role": "tool", "tool_call_id": "c", "content": "home"}], text="At home")

    log = MemoryLog()
    Runs(log, log).execute("r", lambda run: run.step("s", agent))
    assert outlines(log, "r") == [
        [("system", "Help"), ("user", "A title?"), ("assistant", "Order")],
        [
            ("system", "Help"),
            ("user", "Where?"),
            ("assistant", None, "find"),
            ("tool", "home"),
            ("assistant", "At home"),
        ],
    ]


def test_a_prompt_whose_beginning_is_not_in_the_run_gives_no_example():
    log = MemoryLog()
    beginnings = {"a": {"history": {"chatId": "s"}}, "b": {"continues": "a"}, "c": {"continues": "lost"}, "d": {}}
    for name, beginning in beginnings.items():
        asked = {"messages": [{"role": "user", "content": name}], **beginning}
        log.write("harness.model.called", {"callId": name, "promptHash": name, "request": asked}, chat_id="r")
        log.write("harness.model.responded", {"callId": name, "response": {"text": "ok"}}, chat_id="r")
    assert outlines(log, "r") == [[("user", "d"), ("assistant", "ok")]]


def test_a_trace_gives_its_conversation_only_once_it_has_an_answer():
    answer = {"gen_ai.output.messages": [{"role": "assistant", "content": "Hello"}]}
    log = logged(request(turn(0, "s", ["Hi"], answer), turn(1, "t", ["Anyone?"])))
    assert outlines(log, trace_id(0)) == [[("user", "Hi"), ("assistant", "Hello")]]
    assert outlines(log, trace_id(1)) == []


def test_real_logs_give_valid_examples(corpus):
    files = [file for file in sorted(corpus.iterdir()) if file.name.startswith(("otlp_", "request_", "traj_"))]
    for file in files:
        log = logged(file.read_text())
        assert [outline for chat_id in log.chat_ids() for outline in outlines(log, chat_id)], file.name
    assert files
