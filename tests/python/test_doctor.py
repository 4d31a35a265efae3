import json
from unittest import mock

import pytest
from support import python

from voxen._doctor import examine_pytorch


def test_the_doctor_adds_pytorch():
    report = json.loads(python("-m", "voxen", "doctor", "--json"))
    assert report["problems"] == 0
    assert {"build", "cpu", "PyTorch"} <= {each["topic"] for each in report["findings"]}


@pytest.mark.parametrize(
    ("architectures", "card", "works"),
    [
        (["sm_80", "sm_86"], (8, 9), True),
        (["sm_80", "sm_90"], (12, 0), False),
        (["sm_80", "compute_90"], (12, 0), True),
        (["sm_90a", "compute_90a", "sm_100"], (12, 0), False),
        (["sm_75", "compute_120"], (7, 0), False),
    ],
)
def test_a_pytorch_without_code_for_the_card(architectures, card, works):
    torch = mock.Mock(__version__="2.0")
    torch.cuda.get_arch_list.return_value = architectures
    torch.cuda.device_count.return_value = 1
    torch.cuda.get_device_capability.return_value = card
    problems = [text for status, _, text in examine_pytorch(torch, True) if status == "problem"]
    assert [f"sm_{card[0]}{card[1]}" in text for text in problems] == ([] if works else [True])
