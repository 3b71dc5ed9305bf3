// The pages of the documentation, and the examples in them.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as assert from 'uvu/assert';
import { outputOf } from './child.js';
import { compile, consumerWith, ROOT } from './consumer.js';

/** With all at once, an example's durable write could time out on a busy machine. */
const PAGES_AT_ONCE = 4;

/** CONTRIBUTING.md is left out, since it shows parts of tests and not uses of the product. */
export const PAGES = ['', 'docs/']
  .flatMap((folder) => readdirSync(join(ROOT, folder)).map((name) => folder + name))
  .filter((path) => path.endsWith('.md') && path !== 'CONTRIBUTING.md');

export const textOf = (page) => readFileSync(join(ROOT, page), 'utf8');

/** The fenced blocks of a page, without a list's indentation. `line` is that of a block's first line. */
export function blocksIn(text) {
  return [...text.matchAll(/^( *)```(\w*).*\n([^]*?)^ *```$/gm)].map((match) => {
    const [, indent, language, code] = match;
    const line = text.slice(0, match.index).split('\n').length + 1;
    return { language, line, code: code.replaceAll(new RegExp(`^${indent}`, 'gm'), '') };
  });
}

/** Prose becomes blank lines, so that a failure has the line number that it has in the page. */
export function programIn(text, language) {
  const lines = [];
  for (const block of blocksIn(text).filter((each) => each.language === language)) {
    lines.length = block.line - 1;
    lines.push(...block.code.trimEnd().split('\n').map(withAssertion));
  }
  return lines.join('\n');
}

function withAssertion(line) {
  if (!line.includes('// =>')) return line;
  const [, expression, value] = /^(.+); \/\/ => (.+)$/.exec(line) ?? assert.unreachable(line);
  return `assertShown(${expression}, ${value});`;
}

/** Runs what `programIn` gave, in a new project that depends on settledb. */
export async function runProgram(program, language, options) {
  const source = `${program}\nimport { deepStrictEqual as assertShown } from 'node:assert';`;
  const folder = consumerWith(`main.m${language}`, source);
  if (language === 'ts') await compile(folder);
  await outputOf([process.execPath, 'main.mjs'], { cwd: folder, ...options });
}

/** Registers a test for each page. Other processes do a page's work, so a few run ahead of their turn. */
export function testPages(test, pages, nameOf, check) {
  const runs = new Map();
  pages.forEach((page, index) => {
    test(nameOf(page), async () => {
      for (const next of pages.slice(index, index + PAGES_AT_ONCE)) {
        if (!runs.has(next))
          runs.set(
            next,
            check(next).catch((error) => error),
          );
      }
      const failure = await runs.get(page);
      if (failure !== undefined) throw failure;
    });
  });
}
