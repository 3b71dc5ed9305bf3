/** Turns records into what the store should hold, refusing any that it would not take. */
import { BODY_BYTES_MAX } from '../../../format/limits.js';
import { NO_XATTRS } from '../../../format/value.js';
import { JSON_FLAGS } from '../../api/transcoders.js';
import { CouchbaseError, ValueTooLargeError } from '../../index.js';
import { checkKey } from '../../store/index.js';
import { DEFAULT_COLLECTION, type CollectionPath } from '../collection-path.js';
import { BadInputError } from '../errors.js';
import { parseFrameLine, startsExport } from '../export-frame.js';
import { parseExportLine, type ExportEntry, type RawDocument } from '../export-line.js';
import { withoutSpacing } from '../json-text.js';
import { formatBytes } from '../output.js';
import type { ExportOutline } from './export-outline.js';
import type { SourceRecord } from './source-record.js';
import type { Template } from './templates.js';

export interface EntryOptions {
  /** Absent when the input is an export, whose lines carry their own keys. */
  readonly key?: Template<string>;
  readonly collection?: CollectionPath | Template<CollectionPath>;
}

/** `index` counts the records before this one. A line that only frames an export has no entry. */
export function entryOf(
  record: SourceRecord,
  index: number,
  { key, collection }: EntryOptions,
  outline?: ExportOutline,
): ExportEntry | undefined {
  try {
    const frame = key === undefined ? parseFrameLine(record.fields) : undefined;
    if (frame !== undefined) {
      if (frame.type !== 'scope' || collection === undefined) outline?.addFrameLine(frame);
      return undefined;
    }
    let entry = key === undefined ? parseExportLine(record) : keyedEntry(record, index, key);
    if (entry.document) checkDocument(entry.document);
    if (collection !== undefined) {
      const path = 'make' in collection ? collection.make(record, index) : collection;
      entry = { collection: path, document: entry.document };
    }
    outline?.addEntry(entry);
    return entry;
  } catch (error) {
    throw error instanceof CouchbaseError ? new BadInputError(error.message, record.line) : error;
  }
}

/** The store checks this too, but by the time it answers, other records have been written. */
function checkDocument(document: RawDocument): void {
  checkKey(document.key);
  if (document.body.length > BODY_BYTES_MAX) {
    throw new ValueTooLargeError(`the document is larger than ${formatBytes(BODY_BYTES_MAX)}`);
  }
}

function keyedEntry(record: SourceRecord, index: number, key: Template<string>): ExportEntry {
  if (index === 0 && startsExport(record.fields)) {
    throw new BadInputError('this is a settledb export, which has its own keys; leave out --key');
  }
  const body = Buffer.from(record.spaced ? withoutSpacing(record.text) : record.text);
  return {
    collection: DEFAULT_COLLECTION,
    document: {
      key: key.make(record, index),
      body,
      flags: JSON_FLAGS,
      expiry: 0,
      xattrs: NO_XATTRS,
    },
  };
}
