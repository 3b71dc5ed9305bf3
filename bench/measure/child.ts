/** A measurement in a process of its own, so that it inherits no heap, cache or compiled code. */
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

/** JSON has no NaN, and writes it as null. */
export function parseFigures<Figures>(json: string): Figures {
  return JSON.parse(json, (_, value: unknown) => value ?? NaN) as Figures;
}

export function askChild<Answer>(script: URL, question: object): Answer {
  const output = execFileSync(
    process.execPath,
    ['--expose-gc', fileURLToPath(script), JSON.stringify(question)],
    { encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] },
  );
  return parseFigures(output);
}

/** The child's side of `askChild`. */
export async function answerParent<Question>(
  work: (question: Question) => Promise<object>,
): Promise<void> {
  const answer = await work(JSON.parse(process.argv[2]!) as Question);
  writeFileSync(process.stdout.fd, `${JSON.stringify(answer)}\n`);
}

export function inScratchFolder<Result>(parent: string, work: (folder: string) => Result): Result {
  mkdirSync(parent, { recursive: true });
  const folder = mkdtempSync(join(parent, 'store-'));
  try {
    return work(folder);
  } finally {
    rmSync(folder, { recursive: true });
  }
}
