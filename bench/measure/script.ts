/** A part of the benchmark that is a program of its own, and prints its figures as lines. */
import { execFileSync } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { machine } from './figures.js';

/** The program keeps its stores in the temporary folder, which is therefore put on the disk to measure. */
export function outputOfScript(script: URL, dir: string, form: 'markdown' | 'text'): string {
  mkdirSync(dir, { recursive: true });
  const output = execFileSync(process.execPath, ['--expose-gc', fileURLToPath(script)], {
    encoding: 'utf8',
    env: { ...process.env, TMPDIR: resolve(dir) },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  return `${machine()}.\n\n${form === 'text' ? `\`\`\`text\n${output}\`\`\`` : output.trimEnd()}`;
}
