const { strictEqual } = require('node:assert');

async function main() {
  for (const entry of ['', '/server', '/harness', '/keyv', '/express-session']) {
    const [required, imported] = [require(`settledb${entry}`), await import(`settledb${entry}`)];
    for (const name of Object.keys(imported)) strictEqual(required[name], imported[name]);
  }
  console.log(process.version);
}

main();
