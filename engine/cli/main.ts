#!/usr/bin/env node
import { createRequire } from 'node:module';
import { Command, CommanderError } from 'commander';
import { registerBackup } from './commands/backup.js';
import { registerChanges } from './commands/changes.js';
import { registerCluster } from './commands/cluster.js';
import { registerCompact } from './commands/compact.js';
import { registerExport } from './commands/export.js';
import { registerGet } from './commands/get.js';
import { registerImport } from './commands/import.js';
import { registerInspect } from './commands/inspect.js';
import { registerPromote } from './commands/promote.js';
import { registerRemove } from './commands/remove.js';
import { registerReplica } from './commands/replica.js';
import { registerSalvage } from './commands/salvage.js';
import { registerScan } from './commands/scan.js';
import { registerServe } from './commands/serve.js';
import { registerSet } from './commands/set.js';
import { registerStats } from './commands/stats.js';
import { registerVerify } from './commands/verify.js';
import { ExitCode, exitCodeOf, messageOf } from './errors.js';
import { isClosedPipe, print, printError } from './output.js';

const EXAMPLES: string = `
Examples:
  settledb set ./data user:42 '{"name":"Ada"}'
  settledb get ./data user:42
  settledb import ./data cities.csv --key 'city:%country%:%name%'
  settledb export ./data backup.jsonl
  settledb import ./copy backup.jsonl

Exit codes: 0 done, 1 failed, 2 bad arguments, 3 no such document, 4 damage found.`;

function createProgram(): Command {
  const { version } = createRequire(import.meta.url)('settledb/package.json') as {
    version: string;
  };
  const program = new Command('settledb')
    .description('Read and write a settledb store: a folder of durable documents.')
    .version(version, '-V, --version', 'print the version')
    .helpOption('-h, --help', 'print this help')
    .helpCommand('help [command]', 'print the help of a command')
    .addHelpText('after', EXAMPLES)
    .configureOutput({
      writeOut: (text) => void print(text).catch(fail),
      outputError: (text) =>
        printError(
          text
            .trim()
            .replace(/^error: |\n/g, ' ')
            .trim(),
        ),
    })
    .exitOverride(onCommanderExit);

  // Commands inherit the settings above, so they are registered after them.
  registerSet(program);
  registerGet(program);
  registerRemove(program);
  registerScan(program);
  registerStats(program);
  registerImport(program);
  registerExport(program);
  registerChanges(program);
  registerCompact(program);
  registerBackup(program);
  registerServe(program);
  registerCluster(program);
  registerReplica(program);
  registerPromote(program);
  registerVerify(program);
  registerSalvage(program);
  registerInspect(program);
  // Programs of their own, so that the engine imports neither the harness nor the benchmarks.
  program.command('crashtest', 'crash a store again and again, and check each recovery', {
    executableFile: '../../test/harness/cli.js',
  });
  program.command('bench <dir>', "measure a disk's limits, and how near settledb comes to them", {
    executableFile: '../../bench/disk/cli.js',
  });
  return program;
}

/** A stand-alone subcommand reports its end from an event, where nothing could catch a throw. */
function onCommanderExit(error: CommanderError): void {
  if (error.code !== 'commander.executeSubCommandAsync') throw error;
  process.exitCode = error.exitCode;
}

function fail(error: unknown): void {
  if (isClosedPipe(error)) return;
  if (error instanceof CommanderError) {
    // Commander has printed its own message, or the help that was asked for.
    if (error.exitCode !== 0) process.exitCode = ExitCode.Usage;
    return;
  }
  printError(messageOf(error));
  process.exitCode = exitCodeOf(error);
}

// A failed write reaches the command that awaits it. Unheard, its event would end the process
// before the store is closed.
process.stdout.on('error', () => {});
process.stderr.on('error', () => {});

await createProgram().parseAsync().catch(fail);
