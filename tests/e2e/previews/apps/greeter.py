"""A Streamlit app with a text box and an upload."""

import streamlit as st

st.write(f"Hello, {st.text_input('Name') or 'nobody'}")
if file := st.file_uploader("File"):
    st.write(f"Received {len(file.getvalue())} bytes")
