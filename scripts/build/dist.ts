// Writes dist/. Turbo does not cache this step, since restoring a cache would leave other builds' chunks behind.
import { bundleCommonJs, bundleModules, bundleWorkflows } from './bundle.js';
import { collectDeclarations } from './declarations.js';
import { generateAliasFiles } from './libraries.js';
import { writeDist } from './output.js';

const bundles = await Promise.all([bundleModules(), bundleCommonJs(), bundleWorkflows()]);
const outputs = [...bundles, generateAliasFiles(), collectDeclarations()];
writeDist(new Map(outputs.flatMap((files) => [...files])));
