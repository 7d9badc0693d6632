// Usage: node import.cjs PACKAGE_FOLDER FILE
// Prints, as JSON, the profiles that speedscope's importer makes of a file.
//
// The package ships only its web page's bundle, which exports nothing. So the bundle is run with a
// page that does nothing, and its last statement, which draws the page, hands out the importer.
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

function loadImporter(folder) {
  const release = path.join(folder, "dist/release");
  const name = fs.readdirSync(release).find((each) => /^speedscope-\w+\.js$/.test(each));
  const bundle = fs.readFileSync(path.join(release, name), "utf8");
  const [, importer] = bundle.match(/\(await (\w+)\)\.importProfilesFromArrayBuffer\(/);
  const end = bundle.lastIndexOf("console.log(`speedscope v");

  const inert = new Proxy(() => {}, {
    get: (_, key) => (key === Symbol.toPrimitive ? () => "" : inert),
    apply: () => inert,
    construct: () => inert,
  });
  const location = { hash: "", protocol: "file:" };
  const page = { document: inert, matchMedia: inert, localStorage: inert, location };
  Object.assign(globalThis, page, { window: globalThis, self: globalThis });
  console.log = () => {};
  return vm.runInThisContext(`${bundle.slice(0, end)}return ${importer}})()`);
}

function describe(profile) {
  const stack = [];
  const samples = [];
  let last = 0;
  const advance = (value) => {
    if (stack.length > 0 && value > last) {
      samples.push([[...stack], value - last]);
    }
    last = value;
  };
  profile.forEachCall(
    (node, value) => {
      advance(value);
      stack.push(node.frame.name);
    },
    (_, value) => {
      advance(value);
      stack.pop();
    },
  );
  const total = profile.getTotalNonIdleWeight();
  return { name: profile.getName(), unit: profile.getWeightUnit(), total, samples };
}

async function main(folder, file) {
  const importer = await loadImporter(folder);
  const { buffer } = new Uint8Array(fs.readFileSync(file));
  const group = await importer.importProfilesFromArrayBuffer(path.basename(file), buffer);
  process.stdout.write(JSON.stringify(group?.profiles.map(describe) ?? null));
}

main(...process.argv.slice(2));
