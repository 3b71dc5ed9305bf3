import type { JsonObject } from '../json-text.js';

/** Room for the export line of the largest document, which is longer than the document. */
export const JSON_RECORD_LENGTH_MAX: number = 64 * 1024 * 1024;
export const JSON_RECORD_DEPTH_MAX: number = 1000;

/** Tells the user of a choice that was made about a line. The import goes on. */
export type Notify = (message: string, line: number) => void;

/** One JSON object or CSV row of an import. */
export interface SourceRecord {
  /** The line on which it starts, counted from 1. */
  readonly line: number;
  /** The record as a JSON object, with every number spelled as in the input. */
  readonly text: string;
  /** Whether `text` has white space between its tokens. */
  readonly spaced: boolean;
  /** `text`, parsed. Its numbers may be rounded. */
  readonly fields: JsonObject;
}
