"""Write the stand-in's wheel, a model folder and a ShareGPT file. The same arguments give the same bytes."""

import base64
import hashlib
import json
import random
import struct
import zipfile
from pathlib import Path

SOURCE = Path(__file__).parent / "src"
_WORDS = [f"w{number}" for number in range(500)]


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _record_line(name, text):
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(text.encode())}\n"


REQUIREMENTS = ("ijson", "jinja2", "jsonschema", "requests", "tokenizers<0.24")


def standin_files(version):
    files = {str(path.relative_to(SOURCE)): path.read_text() for path in sorted(SOURCE.rglob("*.py"))}
    return files | {"vllm/_version.py": f'__version__ = "{version}"\n'}


def write_wheel(folder, version="0.31.0"):
    return pack_wheel(folder, "vllm", f"{version}+cpu", "py3-none-any", standin_files(version), REQUIREMENTS)


def pack_wheel(folder, project, version, tag="py3-none-any", files=None, requires=(), extras=()):
    name = f"{project.replace('-', '_')}-{version}"
    info = f"{name}.dist-info"
    files = dict(files or {})
    fields = ["Metadata-Version: 2.1", f"Name: {project}", f"Version: {version}", "Summary: A stand-in for tests"]
    fields += [*(f"Provides-Extra: {extra}" for extra in extras), *(f"Requires-Dist: {each}" for each in requires)]
    files[f"{info}/METADATA"] = "\n".join(fields) + "\n"
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    if "vllm/__init__.py" in files:
        files[f"{info}/entry_points.txt"] = "[console_scripts]\nvllm = vllm.entrypoints.cli.main:main\n"
    files[f"{info}/RECORD"] = "".join(_record_line(*item) for item in files.items()) + f"{info}/RECORD,,\n"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            entry = zipfile.ZipInfo(member)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, text)
    return path


def write_model(folder, with_tools=False):
    """A Llama-like checkpoint whose tokenizer makes one token of each word, as the stand-in counts them."""
    vocabulary = {word: number for number, word in enumerate(["<unk>", "</s>", *_WORDS])}
    hidden = 128
    template = "{% for m in messages %}<{{ m.role }}> {{ m.content }} </s> {% endfor %}<assistant>"
    if with_tools:
        template = (
            "{% if tools %}<tool_call> {% for t in tools %}{{ t.function.name }} {% endfor %}{% endif %}" + template
        )
    documents = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_size": hidden,
            "intermediate_size": 256,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "max_position_embeddings": 4096,
            "vocab_size": len(vocabulary),
            "torch_dtype": "bfloat16",
        },
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [],
            **dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"]),
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "unk_token": "<unk>",
            "eos_token": "</s>",
            "chat_template": template,
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    size = len(vocabulary) * hidden * 2
    tensor = {"dtype": "BF16", "shape": [len(vocabulary), hidden], "data_offsets": [0, size]}
    header = json.dumps({"model.embed_tokens.weight": tensor}).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(size))
    return folder


def write_encoder(folder, is_reranker=False):
    """A BERT-like checkpoint of 512 positions. As an embedding model, its own files limit it to 64 tokens."""
    config = json.loads((write_model(folder) / "config.json").read_text())
    config |= {"model_type": "bert", "max_position_embeddings": 512, "position_embedding_type": "absolute"}
    if is_reranker:
        documents = {"config.json": config | {"architectures": ["BertForSequenceClassification"], "id2label": {0: "x"}}}
    else:
        documents = {
            "config.json": config | {"architectures": ["BertModel"]},
            "modules.json": [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}],
            "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
            "sentence_bert_config.json": {"max_seq_length": 64, "do_lower_case": False},
        }
    for name, document in documents.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(document))
    return folder


def write_sharegpt(path, rows=400):
    """Distinct prompts of 20 to 600 tokens."""
    rng = random.Random(0)

    def turn(speaker, longest):
        return {"from": speaker, "value": " ".join(rng.choices(_WORDS, k=rng.randint(20, longest)))}

    path.parent.mkdir(parents=True, exist_ok=True)
    talks = [{"id": str(row), "conversations": [turn("human", 600), turn("gpt", 40)]} for row in range(rows)]
    path.write_text(json.dumps(talks))
    return path
