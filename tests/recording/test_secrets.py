import shlex

import pytest

from mlwatch.recording import mask_secrets

FILLER = "a1B2" * 8


@pytest.mark.parametrize(
    "line",
    [
        "--token SECRET --epochs 3",
        "--hf_token=SECRET",
        "--hub-token SECRET",
        "--apiKey SECRET",
        "--secretkey SECRET",
        "--api_keys=SECRET",
        "--private-key-pem SECRET",
        "-password SECRET",
        "--db-password='SECRET with spaces'",
        "--aws-secret-access-key SECRET",
        "wandb.api_key=SECRET",
        "+logger.comet.api_key=SECRET",
        "env OPENAI_API_KEY=SECRET python a.py",
        "--db postgresql://me:SECRET@db.example/runs",
        "--db=postgresql://me:SECRET@x@db.example/runs",
        "--data 'https://example.com/a.tar?X-Amz-Signature=SECRET&v=1'",
        "--header 'Authorization: Bearer SECRET'",
        """--config '{"lr": 0.1, "password": "SECRET too"}'""",
        "sh -c 'python a.py --token SECRET --lr 0.1'",
        "--env=HF_TOKEN=SECRET",
        f"--login hf_SECRET{FILLER}",
        f"sk-SECRET{FILLER}",
        f"https://SECRET{FILLER}@example.com/repo.git",
    ],
)
def test_secrets_are_masked(line):
    cmdline = shlex.split(line)
    masked = mask_secrets(cmdline)
    assert "SECRET" not in " ".join(masked)
    assert "***" in " ".join(masked)
    assert len(masked) == len(cmdline)
    assert mask_secrets(masked) == masked


def test_only_the_value_is_masked():
    cmdline = ["a.py", "--token", "x", "--lr=1", "--db=db://me:pw@host/a", "K=1 API_KEY=x L=2"]
    expected = [
        "a.py",
        "--token",
        "***",
        "--lr=1",
        "--db=db://me:***@host/a",
        "K=1 API_KEY=*** L=2",
    ]
    assert mask_secrets(cmdline) == expected


@pytest.mark.parametrize(
    "line",
    [
        "python train.py --max-tokens 512 --tokenizer gpt2 --max_new_tokens=20",
        "--pad-token '<pad>' --eos_token='</s>' --label-key target --keypoints 17",
        "--use-auth-token --epochs 3",
        "--token-file /run/secrets/hf --revision 0123456789abcdef0123456789abcdef01234567",
        "--url https://example.com:8080/data --passes 3 --monkey yes",
        "--out task-classification-with-a-long-name",
    ],
)
def test_ordinary_settings_stay(line):
    assert mask_secrets(shlex.split(line)) == shlex.split(line)
