import { Command } from 'commander';
import { ExitCode } from './errors.js';
import { printError } from './output.js';

/** A subcommand that is a program of its own, with the help and the errors of the others. */
export function standAloneCommand(name: string): Command {
  return new Command(`settledb ${name}`)
    .helpOption('-h, --help', 'print this help')
    .configureOutput({ outputError: (text) => printError(text.replace(/^error: /, '').trim()) })
    .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : ExitCode.Usage));
}
