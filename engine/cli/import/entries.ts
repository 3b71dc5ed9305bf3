/** Turns records into what the store should hold, refusing any that it would not take. */
import { BODY_BYTES_MAX } from '../../../format/limits.js';
import { NO_XATTRS } from '../../../format/value.js';
import { JSON_FLAGS } from '../../api/transcoders.js';
import { CouchbaseError, ValueTooLargeError } from '../../index.js';
import { checkKey } from '../../store/key-probe.js';
import { DEFAULT_COLLECTION, type CollectionOptions } from '../collection-path.js';
import { BadInputError } from '../errors.js';
import { parseExportLine, type ExportEntry, type RawDocument } from '../export-line.js';
import { withoutSpacing } from '../json-text.js';
import { formatBytes } from '../output.js';
import type { KeyTemplate } from './key-template.js';
import type { SourceRecord } from './source-record.js';

export interface EntryOptions extends CollectionOptions {
  /** Absent when the input is an export, whose lines carry their own keys. */
  readonly key?: KeyTemplate;
}

export function entryOf(record: SourceRecord, { key, collection }: EntryOptions): ExportEntry {
  try {
    const entry = key === undefined ? parseExportLine(record) : keyedEntry(record, key);
    if (entry.document) checkDocument(entry.document);
    return collection === undefined ? entry : { collection, document: entry.document };
  } catch (error) {
    throw error instanceof CouchbaseError ? new BadInputError(error.message, record.line) : error;
  }
}

/** The store checks this too, but by the time it answers, later records have been written. */
function checkDocument(document: RawDocument): void {
  checkKey(document.key);
  if (document.body.length > BODY_BYTES_MAX) {
    throw new ValueTooLargeError(`the document is larger than ${formatBytes(BODY_BYTES_MAX)}`);
  }
}

function keyedEntry(record: SourceRecord, { keyOf }: KeyTemplate): ExportEntry {
  const body = Buffer.from(record.spaced ? withoutSpacing(record.text) : record.text);
  return {
    collection: DEFAULT_COLLECTION,
    document: { key: keyOf(record), body, flags: JSON_FLAGS, expiry: 0, xattrs: NO_XATTRS },
  };
}
