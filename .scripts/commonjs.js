// Builds dist/commonjs, for loaders whose `require` cannot load an ES module, such as Jest's. Node's can, so
// there `require` and `import` give the same modules. The entries share one bundle, and so their classes.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join, posix, relative, sep } from 'node:path';
import { build } from 'esbuild';

const OUT = 'dist/commonjs';
const { exports } = JSON.parse(readFileSync('package.json', 'utf8'));
/** Each entry's module, such as `engine/index.js`. */
const entries = Object.values(exports).flatMap(
  (each) => each.import?.slice('./dist/'.length) ?? [],
);

function write(name, text) {
  mkdirSync(dirname(join(OUT, name)), { recursive: true });
  writeFileSync(join(OUT, name), text);
}

/** Threads and child processes start from the ES modules, so each module keeps the URL that it has there. */
const ownUrls = {
  name: 'own-urls',
  setup: ({ onLoad }) =>
    onLoad({ filter: /\.js$/ }, ({ path }) => {
      const place = JSON.stringify(relative(OUT, path).replaceAll(sep, '/'));
      const url = `require('node:url').pathToFileURL(require('node:path').join(__dirname, ${place})).href`;
      return { contents: readFileSync(path, 'utf8').replaceAll('import.meta.url', url) };
    }),
};

await build({
  stdin: {
    contents: entries
      .map((entry) => `exports['${entry}'] = () => require('./${entry}');`)
      .join('\n'),
    resolveDir: 'dist',
  },
  outfile: join(OUT, 'all.js'),
  bundle: true,
  packages: 'external',
  platform: 'node',
  target: 'node20',
  keepNames: true,
  plugins: [ownUrls],
  logLevel: 'warning',
});
write('package.json', '{ "type": "commonjs" }\n');
for (const entry of entries) {
  const bundle = posix.relative(posix.dirname(entry), 'all.js');
  write(entry, `module.exports = require('${bundle}')['${entry}']();\n`);
}

// TypeScript takes a declaration for CommonJS by its folder, so those that the entries lead to are copied.
const declarations = new Set(entries.map((entry) => entry.replace(/\.js$/, '.d.ts')));
for (const name of declarations) {
  const text = readFileSync(join('dist', name), 'utf8');
  write(name, text);
  for (const [, path] of text.matchAll(/(?:from |import\()['"](\.[^'"]*)\.js['"]/g))
    declarations.add(posix.join(posix.dirname(name), `${path}.d.ts`));
}
