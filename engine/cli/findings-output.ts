/** Prints what `verify` and `salvage` find, a line at a time, for people or as JSON Lines. */
import { Option } from 'commander';
import type { Finding, Totals } from '../repair/findings.js';
import { formatCount, formatNumber, isClosedPipe, print, printable } from './output.js';

export interface JsonOptions {
  readonly json?: boolean;
}

export function jsonOption(): Option {
  return new Option('--json', 'print one JSON object a line');
}

export class FindingsOutput {
  readonly #isJson: boolean;

  constructor({ json = false }: JsonOptions) {
    this.#isJson = json;
  }

  finding(finding: Finding): Promise<void> {
    return this.#line(finding, describe(finding));
  }

  /** `done` says what became of the intact documents. */
  async summary(totals: Totals, done: string): Promise<void> {
    const { damage, documents, doubtful, lost, isComplete } = totals;
    const sentences = [
      damage === 0 ? 'No damage.' : `Damage in ${formatCount(damage, 'place')}.`,
      `${formatCount(documents, 'document')} ${done}` +
        (doubtful === 0 ? '.' : `, ${formatNumber(doubtful)} of them doubtful.`),
    ];
    if (lost > 0) sentences.push(`${formatNumber(lost)} lost.`);
    if (!isComplete) sentences.push('Others may be missing whose keys cannot be read.');
    else if (damage > 0 && isWhole(totals)) sentences.push('None is lost.');
    await this.#line({ type: 'summary', ...totals }, sentences.join(' '));
  }

  /** A reader that has left must not stop a salvage half way, or turn damage into exit code 0. */
  async #line(data: object, text: string): Promise<void> {
    try {
      await print(`${printable(this.#isJson ? JSON.stringify(data) : text)}\n`);
    } catch (error) {
      if (!isClosedPipe(error)) throw error;
    }
  }
}

export function isWhole({ doubtful, lost, isComplete }: Totals): boolean {
  return doubtful === 0 && lost === 0 && isComplete;
}

function describe(finding: Finding): string {
  return 'file' in finding
    ? `${finding.type}: ${finding.file} at offset ${finding.offset}: ${finding.reason}`
    : `${finding.type}: ${finding.collection} ${JSON.stringify(finding.key)}`;
}
