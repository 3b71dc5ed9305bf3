/** What the command and its reader process agree on. */
import type { CollectionOptions } from '../collection-path.js';
import type { ExportEntry } from '../export-line.js';

export const STORE_KINDS = ['level', 'lmdb'] as const;
export const KEY_ENCODINGS = ['utf8', 'hex', 'json', 'uint32'] as const;
export const VALUE_ENCODINGS = ['msgpack', 'json', 'string', 'binary'] as const;

export interface MigrationOptions extends CollectionOptions {
  readonly from: (typeof STORE_KINDS)[number];
  /** The sublevels or named databases to import, if not all. The main one has the empty name. */
  readonly database?: readonly string[];
  readonly keyEncoding?: (typeof KEY_ENCODINGS)[number];
  readonly valueEncoding?: (typeof VALUE_ENCODINGS)[number];
  readonly compressed?: boolean;
  readonly versioned?: boolean;
}

export interface ReaderJob extends MigrationOptions {
  readonly path: string;
  /** An empty folder, which the command removes. */
  readonly scratch: string;
}

/** The reader sends one each time it is asked, so it never runs far ahead of the writes. */
export type ReaderMessage =
  | { readonly type: 'note'; readonly text: string }
  | { readonly type: 'entries'; readonly entries: ExportEntry[]; readonly total: number }
  | { readonly type: 'failure'; readonly text: string }
  | { readonly type: 'end' };
