"""The tests marked slow run a real model, the 135M one."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from pytest_skillopt import Message
from pytest_skillopt._core.errors import BackendError, FatalError
from support.backends import build, request

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONG_SKILL = "Answer in few words.\n" + "".join(f"Rule {n}: be exact.\n" for n in range(40))
REQUESTS = [
    request(prompt, system, max_tokens=limit)
    for system in ("", "Answer in one word.", LONG_SKILL, LONG_SKILL + "Be kind.")
    for prompt, limit in [("What is the capital of France?", 12), ("\nCount: " + "1, " * 50, 5)]
]
TINY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 49152}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.5}
TINY |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}


@pytest.fixture
def local():
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    with ExitStack() as stack:
        yield lambda name=MODEL, timeout=600: stack.enter_context(
            closing(build(f"local:{name}", timeout=timeout))
        )


def together(backend, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(backend.complete, requests))


def engine_threads():
    return [thread for thread in threading.enumerate() if thread.name == "skillopt-local"]


def network(name=MODEL):
    from pytest_skillopt._backends.local.loading import load

    return load(str(name)).network


def plain_generate(source, requests):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(source)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    for asked in requests:
        turns = [("system", asked.system), ("user", asked.prompt)]
        messages = [{"role": role, "content": text} for role, text in turns if text]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        tokens = model.generate(**inputs, max_new_tokens=asked.max_tokens, do_sample=False)
        yield tokenizer.decode(tokens[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize(
    ("name", "small"),
    [("", True), ("a/b-135M", True), ("a/b-8B-16bit", True), ("a/b-30B-A3B", False)],
)
def test_a_model_is_small_unless_its_name_says_otherwise(name, small):
    assert build(f"local:{name}").small is small


def test_the_default_model_has_one_identity():
    assert build("local").identity() == {"model": "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"}


def test_new_weights_in_a_folder_are_a_new_model(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "model.safetensors").write_text("old")
    before = build("local:mine", root=tmp_path).identity()
    (tmp_path / "mine" / "model.safetensors").write_text("newer")
    assert build("local:mine", root=tmp_path).identity() != before
    with pytest.raises(FatalError, match="there is no folder"):
        build("local:./other", root=tmp_path)


def test_missing_libraries_get_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "pytest_skillopt._backends.local.loading", raising=False)
    with closing(build("local")) as backend:
        for _ in range(2):
            with pytest.raises(FatalError, match=r"its extra: pytest-skillopt\[local\]"):
                backend.complete(request())
    assert not engine_threads()


@pytest.mark.slow
def test_a_real_reply(local):
    asked = "What is the capital of France?"
    whole, cut = together(local(), [request(asked, max_tokens=limit) for limit in (60, 2)])
    assert "Paris" in whole.text
    assert (whole.stop, cut.stop, cut.usage.output_tokens) == ("complete", "cut_off", 2)
    assert whole.text.startswith(cut.text)


@pytest.mark.slow
def test_a_reply_does_not_depend_on_its_batch_mates_or_the_cache(local):
    alone = []
    for asked in REQUESTS[1::3]:  # Each loads the model anew, so only some are tried alone.
        with closing(local()) as backend:
            alone.append(backend.complete(asked))
    assert together(local(), REQUESTS)[1::3] == alone


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options", "batched"),
    [
        *((kind, {}, True) for kind in ("llama", "qwen2", "qwen3", "smollm3", "granite", "olmo2")),
        ("mistral", {"sliding_window": None}, True),
        ("mistral", {"sliding_window": 16}, False),
        ("gemma2", {}, False),
    ],
)
def test_each_architecture_agrees_with_generate(
    local, tmp_path, monkeypatch, kind, options, batched
):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    from pytest_skillopt._backends.local import attention, loading

    monkeypatch.setattr(loading, "hardware", lambda: ("cpu", torch.float32))
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **TINY, **options)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(tmp_path)
    replies = [response.text for response in together(local(tmp_path), REQUESTS)]
    assert replies == list(plain_generate(tmp_path, REQUESTS))
    assert len(set(replies)) > 1
    assert attention.fits(config) is batched


@pytest.mark.slow
def test_two_backends_share_the_weights_and_the_prefix(local):
    first, second = local(), local()
    second.complete(request(max_tokens=1))
    first.complete(request("One?", LONG_SKILL, max_tokens=1))
    first.close()
    computed = []
    embeddings = network().get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, inputs: computed.append(inputs[0].numel())):
        usage = second.complete(request("Two?", LONG_SKILL, max_tokens=1)).usage
    assert 0 < sum(computed) < 20 < 300 < usage.input_tokens


@pytest.mark.slow
def test_closing_stops_generation_and_the_thread(local):
    backend, started = local(), threading.Event()
    with (
        ThreadPoolExecutor() as pool,
        network().register_forward_pre_hook(lambda *_: started.set()),
    ):
        running = pool.submit(backend.complete, request("Go on. " * 2000, max_tokens=2000))
        assert started.wait(60)
        backend.close()
        assert not engine_threads()
        assert "stopped" in str(running.exception())


@pytest.mark.slow
def test_one_failed_call_leaves_the_others_working(local):
    def run_out(*_):
        raise MemoryError

    backend = local()
    with pytest.raises(BackendError, match="the model reads 8,192"):
        backend.complete(request("word " * 9000))
    with pytest.raises(BackendError, match="timed out"):
        local(timeout=1e-6).complete(request())
    with network().register_forward_hook(run_out), pytest.raises(BackendError, match="Memory"):
        backend.complete(request(system="Another."))
    assert backend.complete(request(system="Another.", max_tokens=2)).text


@pytest.mark.slow
def test_a_folder_without_a_model_is_fatal(local, tmp_path, capfd):
    with pytest.raises(FatalError, match="cannot load the model"):
        local(tmp_path).complete(request())
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_a_conversation_goes_through_the_chat_template(local, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    words = ["?", "<s>", "</s>", "system", "user", "assistant", "skill", "hi", "yes", "more"]
    splitter = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    splitter.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, eos_token="</s>")
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }} {{ m.content }} {% endfor %}"
    tokenizer.save_pretrained(tmp_path)
    LlamaForCausalLM(LlamaConfig(**TINY | {"vocab_size": len(words)})).save_pretrained(tmp_path)
    history = (Message("user", "hi"), Message("assistant", "yes"))
    read = []
    embeddings = network(tmp_path).get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, ids: read.extend(ids[0].flatten())):
        local(tmp_path).complete(request("more", "skill", history=history, max_tokens=1))
    assert " ".join(words[n] for n in read) == "system skill user hi assistant yes user more"
