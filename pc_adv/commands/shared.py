"""The commands that both programs have."""

from pc_adv.commands.audits import audit, compare
from pc_adv.commands.cards import models, record
from pc_adv.commands.checks import check
from pc_adv.commands.evaluations import certify, evaluate, merge
from pc_adv.commands.exports import export
from pc_adv.commands.leaderboard import LEADERBOARD
from pc_adv.commands.program import Command
from pc_adv.commands.training import train

COMMANDS: list[Command] = [audit, compare, certify, evaluate, merge, train, record, models, export, check, LEADERBOARD]
