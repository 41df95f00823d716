"""Torch wrappers of transformers' SAM 2.1 and DINOv2, for development: inference does not import them.

They accept batches, and run on any device. Images are RGB in [0, 1], (N, S, S, 3).
"""

from typing import Any

import torch
from torch import Tensor, nn

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FIRST_MASK_TOKEN = 2  # it follows the object score token and the IoU token


class SamEncoder(nn.Module):
    """Maps images, with S a multiple of 32, to the three feature maps that `SamDecoder` accepts.

    With G = S / 16, their shapes are (N, G * G, 4, 4, 32), (N, G * G, 4, 64) and (N, G * G, 256). Each axis
    of length 4 indexes a 2x2 block, which lets the decoder upsample by matrix products.

    Args:
        model: A `transformers.Sam2Model`.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        stride4, stride8, stride16 = self.model.vision_encoder(normalise_rgb(rgb)).fpn_hidden_states
        decoder, side = self.model.mask_decoder, int(stride16.shape[-1])
        stride4 = decoder.conv_s0(stride4).view(-1, 32, side, 2, 2, side, 2, 2)
        stride8 = decoder.conv_s1(stride8).view(-1, 64, side, 2, side, 2)
        return (
            stride4.permute(0, 2, 5, 3, 6, 4, 7, 1).reshape(-1, side * side, 4, 4, 32),
            stride8.permute(0, 2, 4, 3, 5, 1).reshape(-1, side * side, 4, 64),
            stride16.flatten(2).transpose(1, 2) + self.model.no_memory_embedding,
        )


class SamDecoder(nn.Module):
    """Maps an image's features and B prompts to logits, (B, 4, S / 4, S / 4), and predicted IoUs, (B, 4).

    `points` is (B, P, 2), as x and y in [0, 1]. `labels` is (B, P): 0 excludes a point, 1 includes it, and
    2 and 3 are a box's corners. Mask 0 is for unambiguous prompts; masks 1 to 3 are alternatives.

    Args:
        model: A `transformers.Sam2Model`.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, stride4: Tensor, stride8: Tensor, stride16: Tensor, points: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        prompt_encoder, decoder = self.model.prompt_encoder, self.model.mask_decoder
        batch_size, side = points.shape[0], round(int(stride16.shape[1]) ** 0.5)
        output_tokens = [decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight]
        tokens = torch.cat(
            [
                torch.cat(output_tokens).expand(batch_size, -1, -1),
                prompt_encoder.shared_embedding(points) + prompt_encoder.point_embed(labels),
                prompt_encoder.not_a_point_embed.weight.expand(batch_size, -1, -1),
            ],
            1,
        )
        centres = (torch.arange(side, device=points.device) + 0.5) / side
        grid = torch.stack([centres.expand(side, -1), centres[:, None].expand(-1, side)], -1)
        positions = self.model.shared_image_embedding(grid).view(1, -1, 256)
        features = (stride16 + prompt_encoder.no_mask_embed.weight).expand(batch_size, -1, -1)
        tokens, features = decoder.transformer(
            tokens[:, None], features.transpose(1, 2), positions.transpose(1, 2), None
        )
        tokens, norm = tokens[:, 0], decoder.upscale_layer_norm
        features = _upsample_blocks(decoder.upscale_conv1, features.view(-1, side * side, 256)) + stride8
        features = nn.functional.layer_norm(features, (64,), norm.weight, norm.bias, norm.eps)
        features = _upsample_blocks(decoder.upscale_conv2, decoder.activation(features)) + stride4
        classifiers = [
            network(tokens[:, index])
            for index, network in enumerate(decoder.output_hypernetworks_mlps, _FIRST_MASK_TOKEN)
        ]
        logits = decoder.activation(features).flatten(1, 3) @ torch.stack(classifiers, 2)
        logits = logits.view(-1, side, side, 2, 2, 2, 2, 4).permute(0, 7, 1, 3, 5, 2, 4, 6)
        return logits.reshape(-1, 4, 4 * side, 4 * side), decoder.iou_prediction_head(tokens[:, 1])


class DinoFeatures(nn.Module):
    """Maps images to the last layer's class-token attention, (N, heads, patches), and the patch tokens.

    Args:
        model: A `transformers.Dinov2Model` with eager attention.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(normalise_rgb(rgb), output_attentions=True)
        return output.attentions[-1][:, :, 0, 1:], output.last_hidden_state[:, 1:]


def normalise_rgb(rgb: Tensor) -> Tensor:
    """Convert RGB in [0, 1], (N, S, S, 3), to the standardised (N, 3, S, S) input of both networks."""
    return ((rgb - rgb.new_tensor(_IMAGENET_MEAN)) / rgb.new_tensor(_IMAGENET_STD)).permute(0, 3, 1, 2)


def _upsample_blocks(layer: Any, features: Tensor) -> Tensor:
    """Apply a 2x2 transposed convolution with stride 2 as a matrix product: (..., in) to (..., 4, out)."""
    blocks = features @ layer.weight.permute(0, 2, 3, 1).flatten(1)
    return blocks.view(*blocks.shape[:-1], 4, layer.out_channels) + layer.bias
