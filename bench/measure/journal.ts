/** Finished trials, one a line, so that a long run which is interrupted can go on from there. */
import { appendFileSync, readFileSync } from 'node:fs';
import { parseFigures } from './child.js';

/** `setting` must hold all that tells this trial from another. */
export function journalled<Result>(
  journal: string | undefined,
  setting: object,
  measure: () => Result,
): Result {
  if (journal === undefined) return measure();
  const prefix = `${JSON.stringify(setting)}\t`;
  const lines = readFileSync(journal, { encoding: 'utf8', flag: 'a+' }).split('\n');
  const kept = lines.find((line) => line.startsWith(prefix));
  if (kept !== undefined) return parseFigures(kept.slice(prefix.length));
  const result = measure();
  appendFileSync(journal, `${prefix}${JSON.stringify(result)}\n`, { flush: true });
  return result;
}
