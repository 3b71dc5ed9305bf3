import type { ExportEntry } from '../export-line.js';
import type { ExportOutline } from './export-outline.js';

export interface Progress {
  /** From 0 to 1, if the end is known. */
  readonly share: number | undefined;
  /** Words to show after the count of documents. */
  readonly detail: string;
}

/** What an import reads: a file, standard input or another kind of store. */
export interface ImportSource {
  readonly name: string;
  /** The whole source is checked before the first is given, so the store will take them all. */
  readonly entries: AsyncIterator<ExportEntry, void>;
  /** Of an export only. It is complete once `entries` has given its first result. */
  readonly outline?: ExportOutline;
  progress(): Progress;
  /** Makes a read that is waiting fail. */
  cancel(): void;
}
