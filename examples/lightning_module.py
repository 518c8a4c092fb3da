"""A Lightning module that learns an image encoder from episodes of 8x8 digits.

pip install lightning
python examples/lightning_module.py
"""

import lightning
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader

import fastfs


class FewShot(lightning.LightningModule):
    def __init__(self, images, labels):
        super().__init__()
        self.images = images
        self.encoder = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
        self.head = fastfs.nn.RidgeHead()
        seen = fastfs.EpisodeSampler(labels, way=5, shot=5, query=5, classes=range(5))
        unseen = fastfs.EpisodeSampler(labels, way=5, shot=5, query=5, classes=range(5, 10))
        self.training_batches = fastfs.EpisodeBatchSampler(seen, 64, batch_size=4)
        self.validation_batches = fastfs.EpisodeBatchSampler(unseen, 32, batch_size=4, repeat=True)

    def forward(self, images, batches):
        support, labels, query, truth = batches.split(self.encoder(images))
        return self.head(support, labels, query, way=5).flatten(0, 1), truth.flatten()

    def training_step(self, images):
        return F.cross_entropy(*self(images, self.training_batches))

    def validation_step(self, images):
        logits, truth = self(images, self.validation_batches)
        self.log("accuracy", (logits.argmax(1) == truth).float().mean(), sync_dist=True)

    def train_dataloader(self):
        return DataLoader(self.images, batch_sampler=self.training_batches)

    def val_dataloader(self):
        return DataLoader(self.images, batch_sampler=self.validation_batches)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-2)


if __name__ == "__main__":
    lightning.seed_everything(0)
    digits = load_digits()
    trainer = lightning.Trainer(
        max_epochs=3,
        use_distributed_sampler=False,  # the batch sampler shares episodes among ranks itself
        logger=False,
        enable_checkpointing=False,
    )
    trainer.fit(FewShot(torch.tensor(digits.images).float()[:, None] / 16, digits.target))
    print(f"accuracy on unseen digits: {trainer.callback_metrics['accuracy']:.3f}")
