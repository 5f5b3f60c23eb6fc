"""Batch scripts' headers, each with the --hwcoll that sbatch takes from it."""

MODES = {
    "#SBATCH --hwcoll=require": "require",
    "#SBATCH --hwcoll require": "require",
    "#SBATCH --hwcoll\n#SBATCH require": "require",
    "#SBATCH\t-t 5\t--hwcoll='require' -J x": "require",
    '#SBATCH "--hwcoll"=re\\quire': "require",
    "#SBATCH--hwcoll=require#--hwcoll=off": "require",
    "#SLURM --hwcoll=require": "require",
    "\n \t\n  # a comment\n#SBATCH --hwcoll=require # --hwcoll=off": "require",
    "#SBATCH --hwcoll=off\n#SBATCH --hwcoll=auto --hwcoll=require": "require",
    "#SBATCH --hwcoll=require\n#SBATCH --hwcoll=off": "off",
    "#SBATCH --comment='# it is' --hwcoll=require": "require",
    '#SBATCH --comment="it\'s --hwcoll=require"': None,
    "#SBATCH --comment --hwcoll=require": None,
    "#SBATCH -J '--hwcoll=require or not'": None,
    "#SBATCH --job-name --hwcoll --hwcoll=require": "require",
    "#SBATCH --hwcoll-addrs=2": None,
    "#SBATCH '' --hwcoll=require": None,
    "##SBATCH --hwcoll=require": None,
    " #SBATCH --hwcoll=require": None,
    "#sbatch --hwcoll=require": None,
    "#SCRON --hwcoll=require": None,
    "  true\n#SBATCH --hwcoll=require": None,
    "#SBATCH --hwcoll=require\n#SBATCH hetjob\n#SBATCH --hwcoll=off": "require",
    "#SBATCH --hwcoll=require\n#SBATCH  HetJob\n#SBATCH --hwcoll=auto": "require",
    "#SBATCH --hwcoll=off\n#SBATCH packjob --hwcoll=require": "off",
}


def script_with(header):
    return f"#!/bin/sh\n{header}\ntrue\n"
