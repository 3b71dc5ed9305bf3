// Runs the command inside this process, where a case costs a fraction of starting Node. It borrows
// the arguments and the standard streams, so only one case may run at a time.
import { randomUUID } from 'node:crypto';
import { createReadStream, openSync } from 'node:fs';
import { Writable } from 'node:stream';
import { pathToFileURL } from 'node:url';
import { BIN, outputOf, workspace } from './cli.js';

function collector(chunks) {
  return new Writable({
    write(chunk, _, done) {
      chunks.push(chunk);
      done();
    },
  });
}

export async function settledb(args, input = '') {
  const [out, err] = [[], []];
  const borrowed = {
    argv: [process.execPath, BIN, ...args],
    stdin: createReadStream('', { fd: openSync(workspace().file('stdin', input)) }),
    stdout: collector(out),
    stderr: collector(err),
  };
  const own = Object.getOwnPropertyDescriptors(process);
  const { exitCode } = process;
  try {
    for (const [name, value] of Object.entries(borrowed)) {
      Object.defineProperty(process, name, { value });
    }
    process.exitCode = 0;
    // A new address makes Node run the module again.
    await import(`${pathToFileURL(BIN)}?run=${randomUUID()}`);
    const [bytes, stderr] = [Buffer.concat(out), String(Buffer.concat(err))];
    return { code: process.exitCode, bytes, stdout: String(bytes), stderr };
  } finally {
    for (const name of Object.keys(borrowed)) Object.defineProperty(process, name, own[name]);
    process.exitCode = exitCode;
    borrowed.stdin.destroy();
  }
}

export async function succeeds(args, input) {
  return outputOf(await settledb(args, input));
}

export function testEach(test, rows, check) {
  for (const row of rows) test(row.name, () => check(row));
}
