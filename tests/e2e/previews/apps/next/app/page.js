import { cookies } from "next/headers";
import { redirect } from "next/navigation";

async function save(form) {
  "use server";
  (await cookies()).set("name", form.get("name"));
  redirect("/?saved");
}

export default async function Page() {
  const name = (await cookies()).get("name")?.value ?? "nobody";
  return (
    <form action={save}>
      <h1>Edition 0</h1>
      <p>Hello, {name}</p>
      <input name="name" />
      <button type="submit">Save</button>
    </form>
  );
}
