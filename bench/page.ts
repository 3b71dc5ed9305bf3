/** The generated parts of docs/performance.md. Each lies between two comments that name it. */
import { readFileSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { format } from 'prettier';

const DOCS: URL = new URL('../../docs/', import.meta.url);
const PAGE: string = fileURLToPath(new URL('performance.md', DOCS));

export function tidy(markdown: string): Promise<string> {
  return format(markdown, { parser: 'markdown' });
}

export async function writePart(name: string, markdown: string): Promise<void> {
  const page = readFileSync(PAGE, 'utf8');
  const opening = `<!-- generated: ${name} -->`;
  const start = page.indexOf(opening);
  const end = page.indexOf('<!-- end -->', start);
  if (start === -1 || end === -1) throw new Error(`${PAGE} has no place for the part "${name}"`);
  const text = `${page.slice(0, start)}${opening}\n\n${markdown}\n\n${page.slice(end)}`;
  writeFileSync(PAGE, await tidy(text));
}

export function writeChart(svg: string): void {
  writeFileSync(new URL('performance.svg', DOCS), svg);
}
