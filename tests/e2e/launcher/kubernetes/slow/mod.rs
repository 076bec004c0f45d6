mod causes;
mod chart;
mod faults;
mod users;
