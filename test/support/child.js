// Runs the scripts in programs/ as processes of their own.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

// Settings such as NODE_OPTIONS or NODE_EXTRA_CA_CERTS would only slow the start of every child.
const env = { PATH: process.env.PATH };

/** The command line that runs one of the programs. */
export function program(name, ...args) {
  const path = fileURLToPath(new URL(`programs/${name}.js`, import.meta.url));
  return [process.execPath, path, ...args.map(String)];
}

/** The standard output of a command that must succeed. */
export async function outputOf([file, ...args], options) {
  try {
    return (await promisify(execFile)(file, args, { env, maxBuffer: Infinity, ...options })).stdout;
  } catch (error) {
    error.message += error.stdout ?? '';
    throw error;
  }
}

/** Starts a command. `lines` emits its output, and `ended` gives its signal or its exit code. */
export function start([file, ...args]) {
  const child = spawn(file, args, { env, stdio: ['pipe', 'pipe', 'inherit'] });
  const ended = once(child, 'close').then(([code, signal]) => signal ?? code);
  return { child, lines: createInterface({ input: child.stdout }), ended };
}
