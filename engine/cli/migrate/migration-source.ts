/** A Level or LMDB store, read by a child process, since a damaged file can kill its reader. */
import { fork } from 'node:child_process';
import { mkdtemp, realpath, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, dirname, join, resolve, sep } from 'node:path';
import { InvalidArgumentError } from '../../index.js';
import { BadInputError, FileError } from '../errors.js';
import type { ExportEntry } from '../export-line.js';
import type { ImportSource } from '../import/import-source.js';
import { formatNumber, printError } from '../output.js';
import type { MigrationOptions, ReaderJob, ReaderMessage } from './migration.js';

const CRASH_SIGNALS: readonly string[] = ['SIGSEGV', 'SIGBUS', 'SIGABRT', 'SIGFPE', 'SIGILL'];

export async function openMigrationSource(
  source: string,
  dir: string,
  options: MigrationOptions,
): Promise<ImportSource> {
  const path = await realpath(source).catch((error: unknown) => {
    throw new FileError('read', source, error);
  });
  if (((await realLocation(resolve(dir))) + sep).startsWith(path + sep)) {
    throw new InvalidArgumentError(`${dir} is in the store to be read; import into another folder`);
  }

  const cancellation = new AbortController();
  let read = 0;
  let total: number | undefined;
  async function* entries(): AsyncGenerator<ExportEntry, void> {
    const scratch = await mkdtemp(join(tmpdir(), 'settledb-import-'));
    try {
      for await (const message of messagesOf({ ...options, path, scratch }, cancellation.signal)) {
        if (message.type === 'end') return;
        if (message.type === 'failure') throw new BadInputError(message.text);
        if (message.type === 'note') {
          printError(`note: ${message.text}`);
          continue;
        }
        total = message.total;
        read += message.entries.length;
        yield* message.entries;
      }
    } finally {
      await rm(scratch, { recursive: true, force: true });
    }
  }
  return {
    name: source,
    entries: entries(),
    progress: () =>
      total
        ? { share: read / total, detail: `${formatNumber(total)} in all` }
        : { share: undefined, detail: 'checking the source' },
    cancel: () => cancellation.abort(),
  };
}

/** Where a path leads once links are followed, though its last parts may not exist yet. */
function realLocation(path: string): Promise<string> {
  return realpath(path).catch(async () => join(await realLocation(dirname(path)), basename(path)));
}

async function* messagesOf(job: ReaderJob, signal: AbortSignal): AsyncGenerator<ReaderMessage> {
  const reader = fork(new URL('reader-main.js', import.meta.url), [JSON.stringify(job)], {
    serialization: 'advanced',
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    execArgv: [],
    // It has nothing to save, and may be stuck in native code.
    killSignal: 'SIGKILL',
    signal,
  });
  let deliver: (outcome: ReaderMessage | Error) => void;
  let ending: Error | undefined;
  reader.on('message', (message: ReaderMessage) => deliver(message));
  reader.on('error', (error) => (ending ??= error));
  const closed = new Promise<void>((done) => {
    reader.on('close', (code, killer) => {
      deliver((ending ??= endingOf(code, killer)));
      done();
    });
  });
  const ask = (): Promise<ReaderMessage | Error> =>
    new Promise((answer) => {
      deliver = answer;
      if (ending !== undefined) answer(ending);
      // If this fails the reader is gone, and `close` tells why.
      else reader.send('next', () => {});
    });

  try {
    for (let asked = ask(); ;) {
      const outcome = await asked;
      if (outcome instanceof Error) throw outcome;
      asked = ask();
      yield outcome;
    }
  } finally {
    reader.kill('SIGKILL');
    await closed;
  }
}

function endingOf(code: number | null, killer: string | null): BadInputError {
  return new BadInputError(
    killer !== null && CRASH_SIGNALS.includes(killer)
      ? `the store is damaged, encrypted or in another format: reading it crashed with ${killer}`
      : `the process that reads it ended with ${killer ?? `exit code ${code}`}`,
  );
}
