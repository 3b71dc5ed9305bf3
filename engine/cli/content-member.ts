import { isUtf8 } from 'node:buffer';
import { formatOf } from '../api/transcoders.js';
import { isJson } from './json-text.js';

/**
 * A document's body as a member of a line of JSON: `content` for JSON, with its numbers as they were
 * written, and for a string; `base64` for anything else.
 */
export function contentMember(body: Buffer, flags: number): string {
  const format = formatOf(flags);
  const text =
    (format === 'json' || format === 'string') && isUtf8(body) ? body.toString() : undefined;
  if (text !== undefined && format === 'string') return `"content":${JSON.stringify(text)}`;
  // In valid JSON, a line break is only ever spacing.
  if (text !== undefined && isJson(text)) return `"content":${text.replace(/[\r\n]/g, ' ')}`;
  return `"base64":"${body.toString('base64')}"`;
}

/** A row whose content is what `contentMember` gave, as a line of JSON. */
export function lineWithContent({ content, ...rest }: { id: string; content?: string }): string {
  const line = JSON.stringify(rest);
  return content === undefined ? `${line}\n` : `${line.slice(0, -1)},${content}}\n`;
}
