"""The selection between PyTorch's private oneDNN operators and the public-API fallback."""

import re
from pathlib import Path

import pytest
import torch

import lookalike_vision
from lookalike_vision.backends import onednn
from lookalike_vision.backends.devices import get_fastest_dtype
from lookalike_vision.backends.onednn import NO_PRIVATE_OPS_VARIABLE, PRIVATE_OPS, apply_linear, is_onednn_usable

CPU = torch.device("cpu")
NAMESPACES = {name: namespace for namespace, name in PRIVATE_OPS}

requires_x86 = pytest.mark.skipif(
    not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"),
    reason="oneDNN is used only on x86 with AVX2 or more",
)


@pytest.fixture(autouse=True)
def reset_backend_selection(monkeypatch):
    monkeypatch.delenv(NO_PRIVATE_OPS_VARIABLE, raising=False)
    is_onednn_usable.cache_clear()
    yield
    is_onednn_usable.cache_clear()


def assert_public_api_is_selected():
    assert not is_onednn_usable(CPU)
    assert get_fastest_dtype(CPU) == torch.float32
    assert apply_linear(torch.tensor([[1.0, 2]]), torch.tensor([[3.0, 4]]), torch.tensor([5.0])).tolist() == [[16]]


@requires_x86
def test_installed_torch_passes_operator_check():
    assert is_onednn_usable(CPU)


def test_environment_variable_selects_public_api(monkeypatch):
    monkeypatch.setenv(NO_PRIVATE_OPS_VARIABLE, "1")
    assert_public_api_is_selected()


@pytest.mark.parametrize("name", NAMESPACES)
@pytest.mark.parametrize("error_type", [AttributeError, RuntimeError], ids=["removed", "changed-signature"])
def test_failing_operator_selects_public_api(name, error_type, monkeypatch):
    def raise_error(*_):
        raise error_type(name)

    monkeypatch.setattr(NAMESPACES[name], name, raise_error, raising=False)
    assert_public_api_is_selected()


@requires_x86
@pytest.mark.parametrize("name", ["_linear_pointwise", "qlinear_pointwise"])
@pytest.mark.parametrize(
    "corrupt_result", [lambda result: result + 2, lambda result: result * torch.nan, torch.Tensor.double, torch.flatten]
)
def test_wrong_result_selects_public_api_and_logs_operator(name, corrupt_result, monkeypatch, caplog):
    operator = getattr(NAMESPACES[name], name)
    monkeypatch.setattr(NAMESPACES[name], name, lambda *arguments: corrupt_result(operator(*arguments)))
    assert_public_api_is_selected()
    (message,) = caplog.messages
    assert name in message


def test_private_operators_occur_only_in_onednn_module_and_are_all_listed():
    pattern = re.compile(r"\btorch\.ops\.\w+\.(\w+)|\btorch(?:\.\w+)*\.(_[a-zA-Z]\w*)")
    usages = {
        (path, match[1] or match[2])
        for path in Path(lookalike_vision.__file__).parent.rglob("*.py")
        for match in pattern.finditer(path.read_text())
    }
    assert usages == {(Path(onednn.__file__), name) for name in NAMESPACES}
