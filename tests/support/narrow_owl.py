"""A narrow OWL-ViT with seeded weights and a tokenizer of single letters."""

import string


def write(folder):
    import torch
    import transformers

    letters = string.ascii_lowercase + string.digits + string.punctuation
    tokens = ["!", *(x + end for x in letters for end in ("", "</w>") if x + end != "!")]
    tokens += [f"unused{n}" for n in range(260 - len(tokens))] + [
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!").save_pretrained(folder)
    small = {
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "hidden_size": 32,
    }
    ends = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    config = transformers.OwlViTConfig(
        text_config={**small, **ends, "vocab_size": len(tokens), "max_position_embeddings": 24},
        vision_config={**small, "image_size": 128, "patch_size": 32},
        projection_dim=32,
    )
    model = transformers.OwlViTForObjectDetection(config)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            spread = tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.1
            tensor.copy_(torch.randn(tensor.shape, generator=generator) * spread)
            tensor += "norm" in name and name.endswith("weight")
    model.save_pretrained(folder)
    return folder
