"""Embeds the phrases of plugin_config/bank/phrases.toml, and overwrites the phrase bank files.

Usage: python scripts/build_phrase_bank.py [PROFILE ...]

With no argument, it writes the file of every profile that has one.
"""

import sys

from scenefind.encoders.phrase_bank import write_bank
from scenefind.encoders.registry import get_encoder
from scenefind.plugin_config.profiles import PROFILES
from scenefind.plugin_config.settings import Settings


def build_phrase_banks(profile_names: list[str]) -> None:
    """Write the bank file of each of `profile_names`, or of all profiles if the list is empty."""
    bank_files = {name: profile.phrase_bank_file for name, profile in PROFILES.items() if profile.phrase_bank_file}
    for name in profile_names or bank_files:
        if name not in bank_files:
            sys.exit(f"{name!r} is not a profile with a phrase bank. Expected one of: {', '.join(bank_files)}.")
        write_bank(bank_files[name], get_encoder(Settings.load(), PROFILES[name].default_config).embed_texts)


if __name__ == "__main__":
    build_phrase_banks(sys.argv[1:])
