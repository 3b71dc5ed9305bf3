/** What a user finds in the files that rollbacks leave. */
import { setAsideFiles } from '../../../engine/store/index.js';
import { type Disk, readFile } from '../../../wal/io/disk.js';
import { STORE_FOLDER } from '../machine/machine.js';
import type { Write } from './ledger.js';
import { serialOf } from './sealed-documents.js';

export class SetAsideLines {
  /** A removal has no text. */
  readonly #lines: { key: string; text?: string }[] = [];

  /** Reads a copy's files, and removes them. */
  async collect(disk: Disk): Promise<void> {
    for (const path of setAsideFiles(disk, STORE_FOLDER)) {
      const text = `${await readFile(disk, path)}`;
      for (const line of text.trimEnd().split('\n')) this.#lines.push(JSON.parse(line));
      await disk.remove(path);
    }
  }

  /** Whether a line has the write, or one that may have replaced it. */
  covers(key: string, write: Write): boolean {
    return this.#lines.some(
      (line) =>
        line.key === key &&
        (line.text === undefined || serialOf(JSON.parse(line.text)) >= write.id),
    );
  }
}
