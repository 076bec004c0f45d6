// What the console shares with the SDK's source, and the package does not export.
export { isInstanceId, randomId } from "../../sdk/typescript/src/address.ts";
export { hasReason } from "../../sdk/typescript/src/errors.ts";
