#!/usr/bin/env node
import { createRequire } from 'node:module';
import { Command, CommanderError } from 'commander';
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

type Loader = () => Promise<(program: Command) => void>;

/** In the order of the help. */
const COMMANDS: Record<string, Loader> = {
  set: async () => (await import('./commands/set.js')).registerSet,
  get: async () => (await import('./commands/get.js')).registerGet,
  remove: async () => (await import('./commands/remove.js')).registerRemove,
  scan: async () => (await import('./commands/scan.js')).registerScan,
  find: async () => (await import('./commands/find.js')).registerFind,
  index: async () => (await import('./commands/indexes.js')).registerIndex,
  stats: async () => (await import('./commands/stats.js')).registerStats,
  import: async () => (await import('./commands/import.js')).registerImport,
  export: async () => (await import('./commands/export.js')).registerExport,
  changes: async () => (await import('./commands/changes.js')).registerChanges,
  compact: async () => (await import('./commands/compact.js')).registerCompact,
  backup: async () => (await import('./commands/backup.js')).registerBackup,
  restore: async () => (await import('./commands/restore.js')).registerRestore,
  serve: async () => (await import('./commands/serve.js')).registerServe,
  cluster: async () => (await import('./commands/cluster.js')).registerCluster,
  replica: async () => (await import('./commands/replica.js')).registerReplica,
  promote: async () => (await import('./commands/promote.js')).registerPromote,
  verify: async () => (await import('./commands/verify.js')).registerVerify,
  salvage: async () => (await import('./commands/salvage.js')).registerSalvage,
  inspect: async () => (await import('./commands/inspect.js')).registerInspect,
};

/**
 * Loading is most of a short command's time, so only the command that is named is loaded. The help,
 * and the advice on a misspelt name, need them all.
 */
function commandsFor(name: string): Loader[] {
  if (name === 'crashtest' || name === 'bench') return [];
  return Object.hasOwn(COMMANDS, name) ? [COMMANDS[name]!] : Object.values(COMMANDS);
}

async function createProgram(name: string): Promise<Command> {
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
  for (const register of await Promise.all(commandsFor(name).map((load) => load())))
    register(program);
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

const cli: Command = await createProgram(process.argv[2] ?? '');
await cli.parseAsync().catch(fail);
